//! Masking the secrets in a config value before it is shown on a terminal.

use serde_json::Value;

/// A key holds a secret if the last word of its name is one of these. So `api_key` does, and `max_tokens` does not.
const SECRET_WORDS: [&str; 10] =
    ["key", "apikey", "token", "secret", "password", "passwd", "passphrase", "credentials", "authorization", "cookie"];
const MASK: &str = "********";

/// Masks the strings under secret keys, and the passwords in URLs. Returns whether there were any.
pub(crate) fn mask(key: &str, value: &mut Value) -> bool {
    let last_word = key.rsplit(['.', '_', '-']).next().unwrap_or_default().to_lowercase();
    match value {
        Value::Object(members) => members.iter_mut().fold(false, |any, (key, value)| mask(key, value) | any),
        Value::Array(items) => items.iter_mut().fold(false, |any, item| mask(key.trim_end_matches('s'), item) | any),
        // A reference to a variable is no secret itself.
        Value::String(text) if text.is_empty() || text.starts_with("${") && text.ends_with('}') => false,
        Value::String(_) | Value::Number(_) if SECRET_WORDS.contains(&last_word.as_str()) => {
            *value = MASK.into();
            true
        }
        Value::String(text) => password_in_url(text).map(|password| text.replace_range(password, MASK)).is_some(),
        _ => false,
    }
}

fn password_in_url(text: &str) -> Option<std::ops::Range<usize>> {
    let start = text.find("://")? + 3;
    let (user_and_password, _) = text[start..].split('/').next()?.rsplit_once('@')?;
    Some(start + user_and_password.find(':')? + 1..start + user_and_password.len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_are_masked_at_any_depth_and_nothing_else_is() {
        let mut value =
            json!({"api_key": "sk-1", "max_tokens": 9, "token": "${T}", "to": [{"url": "https://me:p@ss@h/a@b"}]});
        assert!(mask("model", &mut value));
        let masked =
            json!({"api_key": MASK, "max_tokens": 9, "token": "${T}", "to": [{"url": "https://me:********@h/a@b"}]});
        assert_eq!(value, masked);
        assert!(!mask("model.base_url", &mut json!("http://localhost:8000/v1")));
    }
}
