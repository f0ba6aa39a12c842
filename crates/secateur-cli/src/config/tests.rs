use serde_json::json;

use super::*;

/// Checks that the edit turns `before` into exactly `after`, with LF, BOM and CRLF, and CR line ends.
#[track_caller]
fn assert_edits(before: &str, after: &str, edit: impl Fn(&mut Config) -> Result<()>) {
    let savings = [("", "\n"), (BOM, "\r\n"), ("", "\r")];
    for (start, eol) in savings.into_iter().filter(|(_, eol)| *eol == "\n" || before.contains('\n')) {
        let [before, after] = [before, after].map(|text| start.to_owned() + &text.replace('\n', eol));
        let mut config = Config { tree: parse(&before).unwrap(), text: before.clone(), ..Config::defaults() };
        edit(&mut config).unwrap_or_else(|error| panic!("{before:?}: {error}"));
        assert_eq!(config.text, after);
    }
}

#[test]
fn set_changes_only_the_value_in_any_layout() {
    let cases = [
        ("", "a:\n  b: 5\n"),
        ("# 说明\n", "# 说明\na:\n  b: 5\n"),
        ("---\n", "---\na:\n  b: 5\n"),
        ("x: 1", "x: 1\na:\n  b: 5"),
        ("x: é\na:\n    b:   '1'   # why\n    c: 2\n", "x: é\na:\n    b:   5   # why\n    c: 2\n"),
        ("a:\n    c: 2 # two\n\n# next\nx: 1\n", "a:\n    c: 2 # two\n    b: 5\n\n# next\nx: 1\n"),
        ("a:\n  c: |\n    text\n\nx: 1\n", "a:\n  c: |\n    text\n  b: 5\n\nx: 1\n"),
        ("a:\n  c:\n  - 1\n  - 2\nx: 1\n", "a:\n  c:\n  - 1\n  - 2\n  b: 5\nx: 1\n"),
        ("a:\n  c:\nx: 1\n", "a:\n  c:\n  b: 5\nx: 1\n"),
        ("a:\n  b:  # unset\nx: 1\n", "a:\n  b: 5  # unset\nx: 1\n"),
        ("a:\n  b: >\n    text\nx: 1\n", "a:\n  b: 5\nx: 1\n"),
        ("a:  # empty\nx: 1\n", "a:  # empty\n  b: 5\nx: 1\n"),
        ("a: null\nx: 1\n", "a:\n  b: 5\nx: 1\n"),
        ("a: {}\n", "a: {b: 5}\n"),
        ("a: { c: 1 } # flow\n", "a: { c: 1, b: 5 } # flow\n"),
        ("{}\n", "{a: {b: 5}}\n"),
        ("\"a\":\n  \"b\": 1\n", "\"a\":\n  \"b\": 5\n"),
        ("x: &x {b: 1}\na:\n  <<: *x\n", "x: &x {b: 1}\na:\n  <<: *x\n  b: 5\n"),
    ];
    for (before, after) in cases {
        assert_edits(before, after, |config| config.set("a.b", &json!(5)));
    }
}

#[test]
fn unset_removes_the_key_and_a_heading_that_it_leaves_bare() {
    let cases = [
        ("x: 1\na:\n  b: 5\ny: 2\n", "x: 1\ny: 2\n"),
        ("x: 1\na:\n  b: 5", "x: 1"),
        ("a:\n  # about b\n  b: 5\nx: 1\n", "a:\n  # about b\nx: 1\n"),
        ("a:\n  b:\n    - 1\n  # about c\n  c: 2\n", "a:\n  # about c\n  c: 2\n"),
        ("a: {b: 5, c: 1}\n", "a: {c: 1}\n"),
        ("a: {c: 1, b: 5}\n", "a: {c: 1}\n"),
        ("a: {b: 5}\n", "a: {}\n"),
    ];
    for (before, after) in cases {
        assert_edits(before, after, |config| config.unset("a.b").map(drop));
    }
}

#[test]
fn a_list_gains_and_loses_an_item_and_keeps_its_comments() {
    let cases = [
        ("a:\n  b:\n  - x # mine\nc: 1\n", "a:\n  b:\n  - x # mine\n  - new\nc: 1\n"),
        ("a:\n  b: [x, 'z']\n", "a:\n  b: [x, 'z', new]\n"),
        ("a:\n  b: []\n", "a:\n  b: [new]\n"),
    ];
    for (shorter, longer) in cases {
        assert_edits(shorter, longer, |config| config.set_listed("a.b", "new", true));
        assert_edits(longer, shorter, |config| config.set_listed("a.b", "new", false));
    }
}

#[test]
fn text_that_yaml_would_read_as_something_else_is_quoted() {
    for text in ["off", "12", "a: b", "# no", "two\nlines", ""] {
        assert_edits("a: 1\n", &format!("a: {}\n", json!(text)), |config| config.set("a", &json!(text)));
    }
}

#[test]
fn an_edit_that_would_change_another_key_is_refused() {
    for text in ["a: &shared\n  b: 1\nx: *shared\n", "x: &shared {b: 1, c: 2}\na: *shared\n", "a: word\n"] {
        let mut config = Config { tree: parse(text).unwrap(), text: text.into(), ..Config::defaults() };
        assert!(config.set("a.b", &json!(5)).is_err(), "{text}");
        assert_eq!(config.text, text);
    }
}
