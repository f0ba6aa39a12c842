//! Reading a plain or compressed text file line by line, with limits on line length and total size.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use crate::error::{Error, ErrorKind, InFile, Result};
use crate::progress::{Progress, step};

/// The longest line: room for a 50 MB tool result in which every character is escaped.
pub(crate) const MAX_LINE_BYTES: u64 = 512 << 20;
/// A compressed file may decompress to this size, or to [`MAX_EXPANSION`] times its own size if that is more.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
const MAX_EXPANSION: u64 = 100;
/// The most to read from a pipe or a device, which might never end.
const MAX_STREAM_BYTES: u64 = 2 << 30;

/// The lines of a file that are not blank, without a BOM or line ends.
pub(crate) struct Lines {
    path: PathBuf,
    reader: Box<dyn BufRead>,
    number: u64,
    longest: u64,
    bytes_left: u64,
    line: Vec<u8>,
}

impl Lines {
    /// Streams the file, holding one line of up to [`MAX_LINE_BYTES`] in memory.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).in_file(path)?;
        let bytes = file.metadata().in_file(path)?.len();
        Self::of(path, Box::new(file), bytes)
    }

    fn of(path: &Path, input: Box<dyn Read>, packed_bytes: u64) -> Result<Self> {
        let mut plain = BufReader::new(input);
        let unpacked = MAX_UNPACKED_BYTES.max(packed_bytes.saturating_mul(MAX_EXPANSION));
        let (reader, bytes_left): (Box<dyn BufRead>, _) = match plain.fill_buf().in_file(path)? {
            [0x1f, 0x8b, ..] => (Box::new(BufReader::new(MultiGzDecoder::new(plain))), unpacked),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => (Box::new(BufReader::new(zstd::Decoder::with_buffer(plain)?)), unpacked),
            _ => (Box::new(plain), u64::MAX),
        };
        Ok(Self { path: path.to_owned(), reader, number: 0, longest: MAX_LINE_BYTES, bytes_left, line: Vec::new() })
    }

    /// Opens a file whose lines may have up to `longest` bytes. Input that could exceed a limit is first scanned
    /// without buffering its lines, so rejecting it takes little memory.
    pub(crate) fn open_measured(path: &Path, longest: u64, progress: &dyn Progress) -> Result<Self> {
        let input = Input::open(path, progress).in_file(path)?;
        let from_start = || Ok(Self::of(path, input.rewound().in_file(path)?, input.bytes)?.with_longest(longest));
        let mut trial: Self = from_start()?;
        if trial.bytes_left == u64::MAX && input.bytes <= longest {
            return Ok(trial);
        }
        loop {
            match trial.advance(|mut rest, _| rest.skip_until(b'\n')) {
                Ok(1..) => step(progress, 0)?,
                Err(error) if error.kind() == ErrorKind::LimitExceeded => return Err(error),
                // Damage is reported when its line is reached, so that the lines before it can be used.
                Ok(0) | Err(_) => return from_start(),
            }
        }
    }

    /// Overrides the default line limit, [`MAX_LINE_BYTES`].
    pub(crate) fn with_longest(self, longest: u64) -> Self {
        Self { longest, ..self }
    }

    /// Consumes one line with `read`, enforces the size limits, and returns the line's length.
    fn advance(
        &mut self,
        read: impl FnOnce(io::Take<&mut Box<dyn BufRead>>, &mut Vec<u8>) -> io::Result<usize>,
    ) -> Result<u64> {
        self.line.clear();
        self.number += 1;
        let most = self.longest.min(self.bytes_left);
        let length = read(self.reader.by_ref().take(most + 1), &mut self.line);
        let length = length.map_err(|error| self.locate(unreadable(error)))? as u64;
        if length > most {
            let message = match length > self.longest {
                true => format!("the line is longer than {} MiB", self.longest >> 20),
                false => format!("the file unpacks to over 1 GiB and over {MAX_EXPANSION} times its size"),
            };
            return Err(
                self.locate(Error::new(ErrorKind::LimitExceeded, message).with_hint("unpack or split the file"))
            );
        }
        self.bytes_left -= length;
        Ok(length)
    }

    pub(crate) fn next(&mut self) -> Result<Option<&str>> {
        self.next_numbered()?.map(|(_, line)| line).transpose()
    }

    /// The next line with its number. Reading can go on after a line that is not UTF-8, but after no other error.
    pub(crate) fn next_numbered(&mut self) -> Result<Option<(u64, Result<&str>)>> {
        loop {
            if self.advance(|mut rest, line| rest.read_until(b'\n', line))? == 0 {
                return Ok(None);
            }
            if !without_bom(&self.line).trim_ascii().is_empty() {
                break;
            }
        }
        let mut line = without_bom(&self.line);
        // A file that is cut off may end in the middle of a character.
        if let Err(error) = str::from_utf8(line)
            && error.error_len().is_none()
        {
            line = &line[..error.valid_up_to()];
        }
        let not_utf8 = |_| self.locate(Error::invalid("the text is not UTF-8").with_hint("save the file as UTF-8"));
        Ok(Some((self.number, str::from_utf8(line.trim_ascii()).map_err(not_utf8))))
    }

    /// Puts the file and the current line in front of an error.
    pub(crate) fn locate(&self, error: Error) -> Error {
        error.at(format_args!("{}, line {}", self.path.display(), self.number))
    }
}

/// Input that can be read more than once.
struct Input {
    file: File,
    bytes: u64,
    /// Whether `file` is a temporary, compressed copy of the input from a pipe or a device.
    is_copy: bool,
}

impl Input {
    fn open(path: &Path, progress: &dyn Progress) -> Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            return Ok(Self { file, bytes: metadata.len(), is_copy: false });
        }
        let mut stream = BufReader::with_capacity(1 << 16, file);
        let mut copy = zstd::Encoder::new(tempfile::tempfile()?, 1)?;
        let mut bytes = 0;
        while let chunk @ [_, ..] = stream.fill_buf()? {
            let length = chunk.len();
            bytes += length as u64;
            if bytes > MAX_STREAM_BYTES {
                return Err(Error::new(ErrorKind::LimitExceeded, "the stream is longer than 2 GiB")
                    .with_hint("if it has an end, save it to a file and name that"));
            }
            copy.write_all(chunk)?;
            stream.consume(length);
            step(progress, 0)?;
        }
        Ok(Self { file: copy.finish()?, bytes, is_copy: true })
    }

    fn rewound(&self) -> io::Result<Box<dyn Read>> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        Ok(if self.is_copy { Box::new(zstd::Decoder::new(file)?) } else { Box::new(file) })
    }
}

fn without_bom(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}

fn unreadable(error: io::Error) -> Error {
    if error.raw_os_error().is_some() {
        return error.into();
    }
    let message = format!("the Zstandard or gzip data is cut off or damaged: {error}");
    Error::invalid(message).with_hint("get the file again").caused_by(error)
}
