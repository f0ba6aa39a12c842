//! Moving sessions out of a store and back: export, import, backup and cold storage.
