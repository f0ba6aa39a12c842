//! Taking a libpq URL apart. No error quotes a value from it, since any part could be a misplaced password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};

/// Settings by their names in libpq.
pub(super) type Options = BTreeMap<String, String>;

/// Whether a store's name is a URL, for [`Store::connect`](crate::Store::connect), rather than the path of a file.
///
/// A mistyped URL counts too, since the error about a missing file would show its password.
pub fn is_url(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["://", "password=", "postgres:", "postgresql:", "postgres//", "postgresql//"]
        .iter()
        .any(|sign| name.contains(sign))
}

pub(super) fn malformed(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the URL of the store {why}")).with_hint(
        "write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, with special characters as %XX",
    )
}

/// `known` are the names of the options.
pub(super) fn parse(url: &str, known: &[&str]) -> Result<Options> {
    let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
    // SQLAlchemy's URLs name a driver after a `+`.
    if !matches!(scheme.split('+').next().unwrap_or_default().to_ascii_lowercase().as_str(), "postgres" | "postgresql")
    {
        return Err(malformed("does not start with postgresql://"));
    }
    let (address, query) = split_off_query(rest, known);
    let (credentials, address) = address.rsplit_once('@').unwrap_or(("", address));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (servers, database) = address.split_once('/').unwrap_or((address, ""));
    // These parts are shown in errors.
    if address.contains(['=', '&']) || user.contains(['=', '?']) {
        return Err(malformed("has an option where its user, host or database should be"));
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
    let [hosts, ports] =
        [hosts, ports].map(|list| if list.concat().is_empty() { String::new() } else { list.join(",") });

    let mut pairs =
        vec![("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        pairs.push(pair.split_once('=').ok_or_else(|| malformed("has an option without a value"))?);
    }
    let decoded = |(name, value): (&str, &str)| {
        let value =
            percent_decode_str(value).decode_utf8().map_err(|_| malformed("has an escape that is not UTF-8"))?;
        Ok((name.to_ascii_lowercase(), value.into_owned()))
    };
    pairs.into_iter().filter(|(_, value)| !value.is_empty()).map(decoded).collect()
}

/// People leave `?`, `/` and `@` in a password unescaped. So a `?` before an `@` starts the query only if a known option
/// follows it.
fn split_off_query<'a>(rest: &'a str, known: &[&str]) -> (&'a str, &'a str) {
    let is_option = |pair: &str| pair.split_once('=').is_some_and(|(name, _)| known.contains(&&*name.to_lowercase()));
    let mut splits = rest.match_indices('?').map(|(at, _)| (&rest[..at], &rest[at + 1..]));
    let is_query = |query: &str| query.split_once('@').is_none_or(|(start, _)| start.split('&').any(is_option));
    splits.find(|(_, query)| is_query(query)).unwrap_or((rest, ""))
}

fn host_and_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, port)) => (address, port.trim_start_matches(':')),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KNOWN: [&str; 4] = ["port", "user", "password", "sslmode"];

    fn parts(url: &str) -> String {
        Vec::from_iter(parse(url, &KNOWN).unwrap().iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
    }

    #[test]
    fn every_form_of_libpq_is_understood() {
        assert_eq!(parts("postgres://"), "");
        assert_eq!(parts(" PostgreSQL+asyncpg://u@h/d\n"), "dbname=d host=h user=u");
        assert_eq!(parts("postgresql://a:1,[::1]:2,c/d"), "dbname=d host=a,::1,c port=1,2,");
        assert_eq!(parts("postgresql://%2Frun%2Fpg/d?port=7&user=a@b"), "dbname=d host=/run/pg port=7 user=a@b");
    }

    #[test]
    fn an_option_may_hold_an_at_sign() {
        assert_eq!(parts("postgresql://h:1?user=a@b&password=c@d"), "host=h password=c@d port=1 user=a@b");
    }

    #[test]
    fn an_unescaped_password_never_lands_in_another_part() {
        for password in ["p@ss", "p/ss", "p?ss", "p?a=s", "p:s#s", "p@s/s?", "a/b?c=d"] {
            let options = parse(&format!("postgresql://u:{password}@h:5/d?sslmode=require"), &KNOWN).unwrap();
            assert_eq!(Vec::from_iter(options.into_values()), ["d", "h", password, "5", "require", "u"]);
        }
    }
}
