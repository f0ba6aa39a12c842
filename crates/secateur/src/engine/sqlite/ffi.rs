//! The calls into SQLite, and on its files, that `rusqlite` does not wrap. All of the crate's `unsafe` is here.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{self, null_mut};

use rusqlite::Connection;
use rusqlite::ffi::{self, Fts5Tokenizer, SQLITE_ERROR, SQLITE_OK, fts5_api, fts5_tokenizer};

use super::nul_setting::{AtNul, Trigram};
use crate::error::{Error, ErrorKind, Result};

type OnToken = Option<unsafe extern "C" fn(*mut c_void, c_int, *const c_char, c_int, c_int, c_int) -> c_int>;

/// The data that our tokenizer is registered with. It lives until the connection closes.
struct Registration {
    built_in: fts5_tokenizer,
    built_in_data: *mut c_void,
    trigram: Trigram,
}

/// One instance of our tokenizer, wrapping a built-in one. It lives from `create` to `delete`.
struct Instance {
    methods: fts5_tokenizer,
    built_in: *mut Fts5Tokenizer,
    trigram: Trigram,
}

/// Replaces this connection's `trigram` tokenizer with a wrapper that stops at NUL or not, as the given setting says.
pub(crate) fn wrap_trigram_tokenizer(conn: &Connection, trigram: Trigram) -> Result<()> {
    let api = fts5_api_of(conn)?;
    let built_in = fts5_tokenizer { xCreate: None, xDelete: None, xTokenize: None };
    let mut registration = Box::new(Registration { built_in, built_in_data: null_mut(), trigram });
    let mut ours = fts5_tokenizer { xCreate: Some(create), xDelete: Some(delete), xTokenize: Some(tokenize) };
    let name = c"trigram".as_ptr();
    // SAFETY: `api` is valid while the connection is open. SQLite copies `ours`, and owns the registration from here
    // on, freeing it through `unregister`.
    let code = unsafe {
        match ((*api).xFindTokenizer, (*api).xCreateTokenizer) {
            (Some(find), Some(register)) => {
                match find(api, name, &raw mut registration.built_in_data, &raw mut registration.built_in) {
                    SQLITE_OK => {
                        register(api, name, Box::into_raw(registration).cast(), &raw mut ours, Some(unregister))
                    }
                    failure => failure,
                }
            }
            _ => SQLITE_ERROR,
        }
    };
    Ok(checked(code)?)
}

fn fts5_api_of(conn: &Connection) -> Result<*mut fts5_api> {
    let (mut api, mut statement): (*mut fts5_api, _) = (null_mut(), null_mut());
    // SAFETY: this is FTS5's documented way to get its API. The statement is finalized while `api` still lives.
    unsafe {
        let sql = c"SELECT fts5(?1)".as_ptr();
        checked(ffi::sqlite3_prepare_v2(conn.handle(), sql, -1, &raw mut statement, null_mut()))?;
        ffi::sqlite3_bind_pointer(statement, 1, (&raw mut api).cast(), c"fts5_api_ptr".as_ptr(), None);
        ffi::sqlite3_step(statement);
        checked(ffi::sqlite3_finalize(statement))?;
    }
    if api.is_null() { Err(Error::new(ErrorKind::Unsupported, "this SQLite has no FTS5")) } else { Ok(api) }
}

fn checked(code: c_int) -> rusqlite::Result<()> {
    if code == SQLITE_OK { Ok(()) } else { Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None)) }
}

unsafe extern "C" fn unregister(registration: *mut c_void) {
    // SAFETY: SQLite passes back, once, the box that `wrap_trigram_tokenizer` gave it.
    drop(unsafe { Box::from_raw(registration.cast::<Registration>()) });
}

unsafe extern "C" fn create(
    registration: *mut c_void,
    arguments: *mut *const c_char,
    count: c_int,
    out: *mut *mut Fts5Tokenizer,
) -> c_int {
    // SAFETY: SQLite passes our registration, its own argument list and a place for the result.
    unsafe {
        let Registration { built_in: methods, built_in_data, trigram } = &*registration.cast::<Registration>();
        let mut built_in = null_mut();
        let code =
            methods.xCreate.map_or(SQLITE_ERROR, |create| create(*built_in_data, arguments, count, &raw mut built_in));
        if code == SQLITE_OK {
            *out = Box::into_raw(Box::new(Instance { methods: *methods, built_in, trigram: trigram.clone() })).cast();
        }
        code
    }
}

unsafe extern "C" fn delete(instance: *mut Fts5Tokenizer) {
    // SAFETY: SQLite passes back, once, the box that `create` made.
    unsafe {
        let instance = Box::from_raw(instance.cast::<Instance>());
        if let Some(delete) = instance.methods.xDelete {
            delete(instance.built_in);
        }
    }
}

unsafe extern "C" fn tokenize(
    instance: *mut Fts5Tokenizer,
    context: *mut c_void,
    flags: c_int,
    text: *const c_char,
    mut length: c_int,
    on_token: OnToken,
) -> c_int {
    // SAFETY: SQLite passes an instance from `create` and, unless `text` is null, `length` readable bytes.
    unsafe {
        let Instance { methods, built_in, trigram } = &*instance.cast::<Instance>();
        if !text.is_null() && length > 0 {
            let bytes = std::slice::from_raw_parts(text.cast::<u8>(), length as usize);
            match memchr::memchr(0, bytes).map(|nul| (nul, trigram.ask())) {
                Some((_, None)) => return SQLITE_ERROR,
                Some((nul, Some(AtNul::Stop))) => length = nul as c_int,
                _ => {}
            }
        }
        methods.xTokenize.map_or(SQLITE_ERROR, |tokenize| tokenize(*built_in, context, flags, text, length, on_token))
    }
}

/// The file's first 100 bytes, padded with zeros.
///
/// They are read through SQLite's own descriptor, because closing another one would drop this process's locks.
pub(crate) fn header(conn: &Connection) -> Option<[u8; 100]> {
    let mut file: *mut ffi::sqlite3_file = null_mut();
    let mut header = [0u8; 100];
    // SAFETY: the file control yields the connection's open file, which is used at once and only if it has methods.
    let code = unsafe {
        let out = ptr::from_mut(&mut file).cast();
        ffi::sqlite3_file_control(conn.handle(), c"main".as_ptr(), ffi::SQLITE_FCNTL_FILE_POINTER, out);
        let read = file.as_ref()?.pMethods.as_ref()?.xRead?;
        read(file, header.as_mut_ptr().cast(), header.len() as c_int, 0)
    };
    matches!(code, SQLITE_OK | ffi::SQLITE_IOERR_SHORT_READ).then_some(header)
}

/// The version of the SQLite that last wrote the file's header.
pub(crate) fn last_writer_version(conn: &Connection) -> Option<u32> {
    header(conn)?.last_chunk().copied().map(u32::from_be_bytes).filter(|&version| version != 0)
}

/// Whether any other process has a lock on any part of the file behind one of SQLite's descriptors.
pub(crate) fn is_locked_by_another_process(descriptor: c_int) -> bool {
    // SAFETY: all zeros is a valid `flock` and means the whole file. F_GETLK writes only to it, and takes no lock.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        lock.l_type = libc::F_WRLCK as _;
        libc::fcntl(descriptor, libc::F_GETLK, &raw mut lock) == 0 && lock.l_type != libc::F_UNLCK as libc::c_short
    }
}
