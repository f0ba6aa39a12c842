//! Config, and the commands that explain, list, check and tidy a store.
