//! Secrets that the name before them gives away: in settings, headers, query strings, flags and JSON.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::secrets::{Kind, Secret, pattern};

/// The longest value or name that is read.
const MOST_BYTES: usize = 4096;

/// What a name says about its value.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Hint {
    Nothing,
    /// It is secret if it looks random. A `key` or a `token` is often something else.
    Maybe,
    Secret,
}

const SECRET_WORDS: &str = "password passwd passphrase pass pwd pw secret credential auth authorization bearer cookie";
const SECRET_ENDINGS: &str = "password passwd secret apikey authkey secretkey accesskey privatekey authtoken apitoken";
const BEFORE_KEY: &str = "api auth access refresh session id private secret signing license bot";
const MAYBE_WORDS: &str = "key token sig signature jwt";
/// These name a secret only in a query string or a form.
const QUERY_WORDS: &str = "code session";
const NOT_VALUES: &str = "true false null nil none undefined string str bool boolean int any";

static KEYWORD: LazyLock<Regex> =
    LazyLock::new(|| pattern("(?i-u)pass|pw|secret|credential|auth|bearer|cookie|key|token|sig|jwt|code|session"));

/// What follows a keyword up to the value: the rest of the name, the sign, and any opening quote.
static SIGN: LazyLock<Regex> = LazyLock::new(|| {
    let declared_type =
        r"(?:[ \t]?:[ \t]?| )(?i-u:[a-z_.&'<\[ ]{0,20}(?:str|string|bytes|final))[\]>?]{0,3}(?: ?\| ?None)? = ?";
    let sign = r"[ \t]{0,40}(?::=|\?=|=>|==|[=:])(?:\*\* )?[ \t]{0,40}";
    // A variable that is given as a name and a value, as in Kubernetes.
    let own_line = r#"(?:,|\r?\n)[ \t]{0,40}\\*"?[vV]alue\\*"?: ?"#;
    let quote = r#"(?:[fbru]?("""|'''|\\*["'`]))?"#;
    pattern(&format!(r#"^([A-Za-z0-9_.-]{{0,64}})\\*(?:["'`]|\*\*)?\]?({declared_type}|{sign}|{own_line}| |>){quote}"#))
});

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word || Some(listed) == word.strip_suffix('s'))
}

/// The lower-case words of a name in any style, such as `X-Api-Key` or `clientSecret`.
fn words_of(name: &str) -> Vec<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern("[A-Z]?[a-z]+|[A-Z]+"));
    WORD.find_iter(name).map(|word| word.as_str().to_ascii_lowercase()).collect()
}

fn hint_in(name: &str) -> Hint {
    let words = words_of(name);
    let joined = words.concat();
    let is_key =
        |pair: &[String]| is_in(BEFORE_KEY, &pair[0]) && is_in("key token", &pair[1]) || pair.concat() == "keymaterial";
    let has_secret = words.iter().any(|word| is_in(SECRET_WORDS, word))
        || words.windows(2).any(is_key)
        || SECRET_ENDINGS.split(' ').any(|ending| joined.ends_with(ending));
    match () {
        () if has_secret => Hint::Secret,
        () if words.iter().any(|word| is_in(MAYBE_WORDS, word) || word.ends_with("token")) => Hint::Maybe,
        () => Hint::Nothing,
    }
}

/// Whether the number under this key of a JSON object is a secret, and not a count such as `pass` or an `auth_time`.
pub(super) fn is_secret_number(key: &str, number: &str) -> bool {
    let last_word = words_of(key).pop().unwrap_or_default();
    number.len() >= 6
        && (hint_in(&last_word) == Hint::Secret || hint_in(key) == Hint::Secret && is_in("key token", &last_word))
}

pub(super) fn names_a_secret(name: &str) -> bool {
    hint_in(name) > Hint::Nothing
}

/// Whether the string under this key of a JSON object is a secret.
pub(super) fn is_secret_member(key: &str, value: &str) -> bool {
    // A model's reasoning has a signature, without which its provider refuses it.
    key.len() < 100 && key != "signature" && KEYWORD.is_match(key) && is_secret(hint_in(key), value)
}

fn is_secret(hint: Hint, value: &str) -> bool {
    !is_reference(value) && (hint == Hint::Secret || hint == Hint::Maybe && looks_random(value))
}

/// Whether the value only says where the secret is, or that there is none.
fn is_reference(value: &str) -> bool {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        // A default value, as in `${NAME:-value}`, is no reference.
        let variable = r"\$[A-Z_][A-Z0-9_]*$|\$\(|\$\{(?:\{|[^-]*$|\w+:?-[$}])";
        let placeholder = r#"\{(?:$|[{"'\\]|.*\})|\[REDACTED|<[a-z_ -]+>$|%[sv]$|\*+$"#;
        pattern(&format!(r"^(?:{variable}|{placeholder}|os\.(?:[gG]etenv|environ)|process\.env)"))
    });
    value.is_empty() || REFERENCE.is_match(value) || value.len() < 10 && is_in(NOT_VALUES, &value.to_ascii_lowercase())
}

/// How many of small letters, capitals and digits occur.
fn classes_in(value: &str) -> usize {
    let classes = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
    classes.iter().filter(|&&is_of_class| value.as_bytes().iter().any(is_of_class)).count()
}

fn looks_random(value: &str) -> bool {
    !value.contains(char::is_whitespace) && (value.len() >= 16 || value.len() >= 12 && classes_in(value) >= 2)
}

pub(super) fn find(text: &str) -> Vec<Secret> {
    let mut found = Vec::new();
    let mut at = 0;
    while let Some(keyword) = KEYWORD.find_at(text, at) {
        let secret = secret_after(text, keyword.start(), keyword.end());
        at = secret.as_ref().map_or(keyword.end(), |secret| secret.range.end);
        found.extend(secret);
    }
    found
}

/// The value that is assigned to the name with this keyword in it, if it is a secret.
fn secret_after(text: &str, keyword_start: usize, keyword_end: usize) -> Option<Secret> {
    let groups = SIGN.captures(&text[keyword_end..])?;
    let is_of_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.-".contains(byte);
    let name_start = keyword_start - text[..keyword_start].bytes().rev().take(64).take_while(is_of_name).count();
    let name = &text[name_start..keyword_end + groups[1].len()];
    let (before, sign, quote) = (&text[..name_start], &groups[2], groups.get(3).map(|quote| quote.as_str()));
    if sign.trim() == "=="
        || sign == " " && !takes_next_word(before, name, quote)
        || sign == ">" && !before.ends_with('<')
    {
        return None;
    }
    let mut start = keyword_end + groups[0].len();
    let words = words_of(name);
    if words.last().is_some_and(|word| word == "authorization") {
        start += scheme_length(&text[start..]);
    }
    let is_variable = !name.contains(|c: char| c.is_ascii_lowercase());
    let reach = match () {
        () if name.to_ascii_lowercase().ends_with("cookie") => Reach::Line,
        () if is_variable && !before.ends_with(['?', '&']) => Reach::Word,
        () => Reach::Pair,
    };
    let mut value = value_at(&text[start..], quote, reach);
    if sign == ">" {
        value = text[start..text.floor_char_boundary(start + MOST_BYTES)].split_once(&format!("</{name}>"))?.0;
    } else if quote.is_none() && ["|", "|-", ">", ">-"].contains(&value) {
        let indent = before.bytes().rev().take(200).take_while(|&byte| byte != b'\n').count();
        let block = indented_lines(&text[start..], indent)?;
        (start, value) = (start + block.start, &text[start..][block]);
    }
    let is_in_query = sign == "=" && (before.ends_with(['?', '&']) || text[start + value.len()..].starts_with('&'));
    let hint = match hint_in(name) {
        Hint::Nothing if is_in_query && is_in(QUERY_WORDS, name) => Hint::Secret,
        Hint::Maybe if is_in_query => Hint::Secret,
        // A test runner's verdict, and the working folder.
        _ if name == "PASS" && sign.contains(':') || name == "PWD" => Hint::Nothing,
        hint => hint,
    };
    let line = text[start..text.floor_char_boundary(start + MOST_BYTES)].lines().next().unwrap_or_default();
    let is_prose = groups[0].contains(['*', '`']) && value.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_code = quote.is_none()
        && (is_prose || sign != "=" && sign != ">" && is_expression(value, line, sign, &words, is_variable));
    (!is_code && is_secret(hint, value)).then(|| Secret { range: start..start + value.len(), kind: Kind::Assignment })
}

/// Whether a space alone assigns to this name: after a flag, in a Dockerfile, or in SQL.
fn takes_next_word(before: &str, name: &str, quote: Option<&str>) -> bool {
    name.starts_with("--") || before.ends_with("ENV ") || name == "PASSWORD" && quote == Some("'")
}

/// The length of a leading `Bearer ` or `Basic `.
fn scheme_length(text: &str) -> usize {
    let letters = text.bytes().take(20).take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'-').count();
    let has_token =
        text[letters..].strip_prefix(' ').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_graphic()));
    if has_token { letters + 1 } else { 0 }
}

/// Where the text of a YAML block is: the lines after the first that are indented further than its key.
fn indented_lines(text: &str, key_indent: usize) -> Option<Range<usize>> {
    let text = &text[..text.floor_char_boundary(MOST_BYTES)];
    let start = text.find('\n')? + 1;
    let is_inside = |line: &&str| line.len() - line.trim_start_matches(' ').len() > key_indent;
    let end = start + text[start..].split_inclusive('\n').take_while(is_inside).map(str::len).sum::<usize>();
    let block = text[start..end].trim_start();
    Some(end - block.len()..end - block.len() + block.trim_end().len())
}

/// How far a value without quotes reaches.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// To a space, or to the next pair of a query.
    Pair,
    Word,
    Line,
}

/// The value at the start of `text`: up to its closing quote, or else as far as `reach`.
fn value_at<'a>(text: &'a str, quote: Option<&str>, reach: Reach) -> &'a str {
    static END: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"\s|["'`](?:$|[\s,;)}\]])|\\[nr"]|&[A-Za-z_][A-Za-z0-9_.-]*="#));
    let text = &text[..text.floor_char_boundary(MOST_BYTES)];
    let line = text.lines().next().unwrap_or_default();
    let closed = quote.and_then(|quote| line.match_indices(quote).find(|(at, _)| !line[..*at].ends_with('\\')));
    match closed {
        Some((end, _)) => &line[..end],
        None if reach == Reach::Line => line.split(['"', '\'']).next().unwrap_or(line),
        None => {
            let end = END.find_iter(line).find(|end| reach == Reach::Pair || !end.as_str().starts_with('&'));
            line[..end.map_or(line.len(), |end| end.start())].trim_end_matches([',', ';'])
        }
    }
}

/// Whether an unquoted value is part of a program, as in `token := next()` or `Auth: auth`.
fn is_expression(value: &str, line: &str, sign: &str, words_of_name: &[String], is_variable: bool) -> bool {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^[&*!]?[A-Za-z_][A-Za-z0-9_.:]*[(\[{]|^[a-z]+(?:\.[A-Za-z_]+)+$|^--|^-$"));
    sign.contains(":=") && !is_variable
        || sign == " " && value.starts_with('-')
        || CALL.find(value).is_some_and(|name| classes_in(name.as_str()) < 3 || line.contains([')', ']', '}']))
        || sign.contains(':') && words_of(value) == words_of_name && value.chars().all(|c| !c.is_ascii_digit())
}
