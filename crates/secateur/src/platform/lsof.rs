//! Reading what `lsof` says about one file.

use std::io;
use std::process::Output;

#[cfg(not(target_os = "linux"))]
pub(super) const FLAGS: [&str; 3] = ["-w", "-Fpc", "--"];

/// The id and the command of each process but `own_pid`.
pub(super) fn processes_in(listing: &Output, own_pid: u32) -> io::Result<Vec<(u32, String)>> {
    // It also exits with 1 when it finds nothing, so only a message or a signal shows that it failed.
    if !listing.stderr.is_empty() || listing.status.code().is_none() {
        return Err(io::Error::other(format!("lsof failed: {}", String::from_utf8_lossy(&listing.stderr).trim())));
    }
    // Each process has a line with `p` and its id, one with `c` and its command, and one with `f` for each descriptor.
    let text = String::from_utf8_lossy(&listing.stdout);
    let fields = |prefix: char| text.lines().filter_map(move |line| line.strip_prefix(prefix));
    let process = |(pid, command): (&str, &str)| Some((pid.parse().ok()?, command.to_owned()));
    Ok(fields('p').zip(fields('c')).filter_map(process).filter(|(pid, _)| *pid != own_pid).collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    fn read(wait_status: i32, stdout: &str, stderr: &str) -> io::Result<Vec<(u32, String)>> {
        let status = ExitStatusExt::from_raw(wait_status);
        processes_in(&Output { status, stdout: stdout.into(), stderr: stderr.into() }, 77)
    }

    /// The outputs have the form of lsof 4.95's on Linux.
    #[test]
    fn no_holder_is_told_from_a_failure_to_look() {
        let listing = "p77\ncsecateur\nf3\np412\ncpython3\nf3\nf4\np9\nccat\nf0\n";
        assert_eq!(read(0, listing, "").unwrap(), [(412, "python3".into()), (9, "cat".into())]);
        assert_eq!(read(1 << 8, "", "").unwrap(), []);
        assert!(read(1 << 8, "", "lsof: status error on state.db: No such file or directory\n").is_err());
        assert!(read(9, "p412\n", "").is_err());
    }
}
