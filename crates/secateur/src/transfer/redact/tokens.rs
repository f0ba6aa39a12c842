//! Secrets that their own form gives away.
//!
//! The `leakguard` crate knows the formats of the large providers. The rules here add the services that agents use, and
//! keys that are cut short or split by invisible characters.

use std::sync::LazyLock;

use regex::Regex;

use super::secrets::{Kind, Secret, pattern, starts_word};

/// How keys start, by the least number of characters that follow.
const PREFIXES: [(usize, &str); 2] = [
    (
        10,
        "sk- sk_ rk_live_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ xapp- xoxa- xoxb- xoxe- xoxp- xoxr- xoxs- pplx- fal_ fc- \
         bb_live_ SG. hf_ r8_ npm_ pypi- dop_v1_ doo_v1_ tvly- exa_ gsk_ syt_ retaindb_ hsk- mem0_ brv_ ntn_ glpat- \
         gloas- gldt- glrt- glrtr- glcbt- glptt- glft- glimt- glagent- glsoat- glffct- glwt- GR1348941 pk-lf- eyJ \
         whsec_ nvapi- ya29. GOCSPX- lin_api_ shpat_ dckr_pat_ tskey- AGE-SECRET-KEY-",
    ),
    (16, "AKIA ASIA AIza gAAAA am_ xai- fw- fw_ fpk_"),
];

const INVISIBLE: &str = r"\x00-\x08\x0e-\x1a\x7f\u{200b}-\u{200f}\u{2028}-\u{202f}\u{2060}\u{feff}";

static PREFIXED: LazyLock<Regex> = LazyLock::new(|| {
    let rule = |(least, prefixes): (usize, &str)| {
        let prefixes = Vec::from_iter(prefixes.split(' ').map(regex::escape)).join("|");
        format!(r"(?:{prefixes})((?:(?:\.|\x1b|[{INVISIBLE}]+)?[A-Za-z0-9_-]){{{least},}}=*)")
    };
    pattern(&PREFIXES.map(rule).join("|"))
});

/// In each pattern, the first group that takes part in a match is the secret.
static FORMS: LazyLock<[(Kind, Regex); 12]> = LazyLock::new(|| {
    let header = "PRIVATE KEY(?: BLOCK)?-----";
    [
        (Kind::PrivateKey, &*format!(r"(-----BEGIN[A-Z0-9 ]*{header}(?s:.*?)(?:-----END[A-Z0-9 ]*{header}|$))")),
        // A Telegram bot's token, and a key of Zhipu's.
        (Kind::Token, r"[0-9]{8}:([A-Za-z0-9_-]{30,})|([0-9a-f]{32}\.[A-Za-z0-9]{16,})"),
        (Kind::Token, r"Bearer +([A-Za-z0-9_.~+/=-]{16,})"),
        (Kind::Token, r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([A-Za-z0-9_/-]{16,})"),
        (Kind::InUrl, r#"://[^\s:/@"']*:([^\s/"]+|[^\s"@0-9/][^\s"@]*)@"#),
        // The user is an e-mail address; the password starts like a port; a stub, quote or title ends inside it.
        (Kind::InUrl, r#"://[^\s:/@"']+@[^\s:/@"']+:([^\s/"]+)@"#),
        (
            Kind::InUrl,
            r#"(?:postgres|postgresql|mysql|mongodb|rediss?|amqps?)(?:\+[a-z0-9]+)?://[^\s:/@"']*:([^\s"@]+)@"#,
        ),
        (Kind::InUrl, r#"://[^\s:/"'\[]*:([0-9]*[^\s/"@0-9.][^\s/"@]*)(?:\.\.\.|\n\[cut from |\n</quote>)"#),
        (Kind::InUrl, r#"://([^\s:/@"']{8,})@"#),
        (Kind::Assignment, r#"curl [^\n]{0,200}?(?:-u|--user) ['"]?[^\s:'"]+:([^\s'"]+)"#),
        (Kind::Assignment, r#"mysql[a-z]* [^\n]{0,200}? -p['"]?([^\s'"$]+)"#),
        (Kind::Phone, r"(\+[1-9][0-9]{6,14})(?-u:\b)"),
    ]
    .map(|(kind, source)| (kind, pattern(source)))
});

static MAINTAINED: LazyLock<leakguard::Redactor> = LazyLock::new(|| {
    use leakguard::Kind::{
        AwsAccessKey, AzureConnectionString, DiscordToken, GitHubToken, GoogleApiKey, Jwt, OpenAiKey, SlackToken,
        StripeKey, TelegramToken,
    };
    leakguard::Redactor::only(&[
        AwsAccessKey,
        AzureConnectionString,
        DiscordToken,
        GitHubToken,
        GoogleApiKey,
        Jwt,
        OpenAiKey,
        SlackToken,
        StripeKey,
        TelegramToken,
    ])
});

pub(super) fn find(text: &str) -> Vec<Secret> {
    let token = |range| Secret { range, kind: Kind::Token };
    let mut found: Vec<_> = MAINTAINED.find(text).into_iter().map(|it| token(it.start..it.end)).collect();
    let mut at = 0;
    while let Some(key) = PREFIXED.find_at(text, at) {
        let is_key = starts_word(text, key.start()) && !is_identifier(key.as_str());
        found.extend(is_key.then(|| token(key.range())));
        // A word such as `task-` ends in a prefix, and a real key may follow it closely.
        at = if is_key { key.end() } else { next_word(text, key.start(), key.end()) };
    }
    for (kind, form) in &*FORMS {
        let secrets = form.captures_iter(text).filter_map(|groups| groups.iter().skip(1).flatten().next());
        found.extend(secrets.map(|secret| Secret { range: extent(*kind, text, secret.range()), kind: *kind }));
    }
    found
}

/// Whether it reads as a name in a program, such as `npm_config_registry`.
fn is_identifier(key: &str) -> bool {
    let words = || key.split(['_', '-', '.']);
    !key.starts_with("sk")
        && words().count() > 2
        && words().all(|it| it.len() < 14 && it.bytes().all(|c| c.is_ascii_lowercase()))
}

/// Where to look for the next key after a false match. A long match is skipped, so that time stays linear.
fn next_word(text: &str, start: usize, end: usize) -> usize {
    if end - start > 512 { end } else { text.ceil_char_boundary(start + 1) }
}

/// A private key that has no end, as in a cut-off output, reaches as far as the lines of Base64 after its header.
fn extent(kind: Kind, text: &str, range: std::ops::Range<usize>) -> std::ops::Range<usize> {
    static START: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^-----[A-Z0-9 ]+-----(?:(?s:.){0,80}?[A-Za-z0-9+/=]{20,})*"));
    let is_endless = kind == Kind::PrivateKey && !text[range.clone()].contains("-----END");
    let start = START.find(&text[range.clone()]).filter(|_| is_endless);
    start.map_or(range.clone(), |start| range.start..range.start + start.end())
}
