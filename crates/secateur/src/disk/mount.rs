//! Detects network and virtual machine file systems, on which a WAL is unsafe.

use std::path::Path;

use crate::platform::file_system;

/// Network file systems, and those through which Docker Desktop and other virtual machines see the host's folders.
const SHARED: [&str; 14] = [
    "9p",
    "afpfs",
    "ceph",
    "cifs",
    "fakeowner",
    "glusterfs",
    "grpcfuse",
    "nfs",
    "nfs4",
    "smb3",
    "smbfs",
    "sshfs",
    "vboxsf",
    "virtiofs",
];

/// The type of the file system that holds this path, if it is a shared one. A WAL needs shared memory, which those
/// lack.
pub(crate) fn shared_file_system(path: &Path) -> Option<String> {
    path.ancestors().chain([Path::new(".")]).find_map(file_system).filter(|name| is_shared(name))
}

fn is_shared(file_system: &str) -> bool {
    SHARED.contains(&file_system.trim_start_matches("fuse."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_file_systems_are_told_from_local_ones() {
        assert!(["fuse.virtiofs", "nfs4", "smbfs"].into_iter().all(is_shared));
        assert!(!["ext4", "apfs", "fuse.gocryptfs", ""].into_iter().any(is_shared));
    }
}
