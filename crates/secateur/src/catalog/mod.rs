//! Choosing, listing, showing, archiving and deleting whole sessions, by the rules of Hermes.
