//! Export, import, backup and cold storage.
