//! Detects network and virtual machine file systems, on which a WAL is unsafe.

use std::path::Path;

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

#[cfg(target_os = "linux")]
fn file_system(path: &Path) -> Option<String> {
    let (device, _) = super::identity(path).ok()?;
    let device = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    let mounts = std::fs::read("/proc/self/mountinfo").ok()?;
    Some(type_of_device(&String::from_utf8_lossy(&mounts), &device).unwrap_or_default().to_owned())
}

/// In `mountinfo`, the third field is the device, and the type follows a lone `-`.
#[cfg(target_os = "linux")]
fn type_of_device<'a>(mounts: &'a str, device: &str) -> Option<&'a str> {
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(device))?;
    mount.split(' ').skip_while(|&field| field != "-").nth(1)
}

#[cfg(not(target_os = "linux"))]
fn file_system(path: &Path) -> Option<String> {
    let name = rustix::fs::statfs(path).ok()?.f_fstypename;
    Some(name.iter().take_while(|&&byte| byte != 0).map(|&byte| char::from(byte as u8)).collect())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn shared_mounts_are_told_from_local_ones() {
        let mounts = "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n\
                      40 22 0:35 /me/.hermes /opt/my\\040data rw - fuse.virtiofs host rw\n\
                      41 22 0:36 / /mnt/nfs rw shared:7 master:2 - nfs4 nas:/home rw\n\
                      42 22 0:37 / /mnt/9p rw - fuse.gocryptfs vault rw\n";
        let shared = ["8:1", "0:35", "0:36", "0:37", "0:3"].map(|it| type_of_device(mounts, it).map(is_shared));
        assert_eq!(shared, [Some(false), Some(true), Some(true), Some(false), None]);
    }
}
