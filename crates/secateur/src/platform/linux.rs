//! Linux, where `/proc` tells of processes and mounts.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The id and the command line of each other process that has the file open.
pub(crate) fn processes_with(file: &Path) -> io::Result<Vec<(u32, String)>> {
    let wanted = file.metadata()?;
    // This fails if `/proc` is not mounted. The empty folder would otherwise look as if there were no processes.
    let ourselves = fs::read_link("/proc/self")?;
    let holder = |process: fs::DirEntry| {
        let pid = process.file_name().to_str().filter(|&pid| Path::new(pid) != ourselves)?.parse().ok()?;
        descriptor_in(&process.path(), &wanted)?;
        let command_line = fs::read(process.path().join("cmdline")).unwrap_or_default();
        Some((pid, String::from_utf8_lossy(&command_line).into_owned()))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(holder).collect())
}

/// A descriptor of ours on the file, through which to ask for the locks of processes in other containers.
pub(crate) fn own_descriptor(file: &Path) -> Option<i32> {
    descriptor_in(Path::new("/proc/self"), &file.metadata().ok()?)
}

/// `process` is a folder in `/proc`.
fn descriptor_in(process: &Path, file: &Metadata) -> Option<i32> {
    let is_wanted = |open: Metadata| (open.dev(), open.ino()) == (file.dev(), file.ino());
    let mut open_files = fs::read_dir(process.join("fd")).ok()?.flatten();
    open_files.find(|open| open.path().metadata().is_ok_and(is_wanted))?.file_name().to_str()?.parse().ok()
}

/// Whether a process id from this pid namespace means the same here.
pub(crate) fn shares_pids_with(namespace: Option<u64>) -> bool {
    fs::metadata("/proc/self/ns/pid").is_ok_and(|ours| Some(ours.ino()) == namespace)
}

/// The type of the file system that holds the path. `None` if the path does not exist.
pub(crate) fn file_system(path: &Path) -> Option<String> {
    let device = path.metadata().ok()?.dev();
    let device = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    let mounts = fs::read("/proc/self/mountinfo").ok()?;
    Some(type_of_device(&String::from_utf8_lossy(&mounts), &device).unwrap_or_default().to_owned())
}

/// In `mountinfo`, the third field is the device, and the type follows a lone `-`.
fn type_of_device<'a>(mounts: &'a str, device: &str) -> Option<&'a str> {
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(device))?;
    mount.split(' ').skip_while(|&field| field != "-").nth(1)
}

/// Asks the kernel to drop the file from its page cache, so that the next read comes from the disk.
pub(crate) fn forget_cached_pages(file: &File) {
    _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_type_of_a_mount_is_found_by_its_device() {
        let mounts = "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n\
                      40 22 0:35 /me/.hermes /opt/my\\040data rw - fuse.virtiofs host rw\n\
                      41 22 0:36 / /mnt/nfs rw shared:7 master:2 - nfs4 nas:/home rw\n";
        let types = ["8:1", "0:35", "0:36", "0:3"].map(|device| type_of_device(mounts, device));
        assert_eq!(types, [Some("ext4"), Some("fuse.virtiofs"), Some("nfs4"), None]);
    }
}
