//! Search over live and archived text.

use secateur::{Commit, Compaction, ErrorKind, Message, Search};
use serde_json::json;

use super::Scratch;
use crate::support::*;

fn said(texts: &[&str]) -> Scratch {
    Scratch::with(&texts.iter().map(|text| Message::new("user", *text)).collect::<Vec<_>>())
}

fn ids(scratch: &Scratch, search: &Search) -> Vec<i64> {
    let mut ids: Vec<_> = scratch.store.search(search).unwrap().iter().map(|hit| hit.message_id.into()).collect();
    ids.sort_unstable();
    ids
}

#[test]
fn pruned_text_is_found_once_with_a_snippet_and_its_handle() {
    let mut scratch = Scratch::with(&history());
    scratch.prune();
    let [hit] = &scratch.search("OUTPUT1")[..] else { panic!("not one hit") };
    assert!(hit.snippet.starts_with(">>>output1<<< and more") && !hit.live);
    assert_eq!(hit.handle, scratch.live()[4].handle());
}

#[test]
fn the_most_relevant_hit_comes_first_and_of_equals_the_newest() {
    let scratch = said(&["word word word", "a word among many others", "one word", "one word"]);
    let order: Vec<i64> = scratch.search("word").iter().map(|hit| hit.message_id.into()).collect();
    assert_eq!(order, [1, 4, 3, 2]);
}

#[test]
fn copies_left_by_the_full_writer_give_one_hit_and_true_repeats_give_two() {
    let mut scratch = Scratch::with(&[history(), vec![Message::new("user", "continue"); 2]].concat());
    scratch.prune();
    for _ in 0..3 {
        scratch.store.archive_and_compact(SESSION, &scratch.live(), &Compaction::default()).unwrap();
    }
    assert_eq!(["start", "output0", "continue"].map(|word| scratch.search(word).len()), [1, 1, 2]);
    assert_eq!(scratch.search("make").len(), 8 + 3, "each call, and each stub that quotes one");
}

#[test]
fn a_word_in_both_a_stub_and_its_body_gives_one_hit() {
    let mut scratch = Scratch::with(&[]);
    let messages = [round("call", body("Error: unheard of", 9000)).into(), rounds(0..4, 50)].concat();
    scratch.store.replay(&messages, &eager(), Commit::Full, &()).unwrap();
    assert_eq!(scratch.engine.indexed_under("unheard").len(), 2);
    assert_eq!(scratch.search("unheard").len(), 1);
}

#[test]
fn punctuation_and_query_syntax_are_looked_for_as_text() {
    let scratch =
        said(&["hello, world", "c++ and a->b", "src/main.rs:10", "say \"hi\" NOT now", "100% ---", "plain c"]);
    let cases =
        [("hello,", 1), ("c++", 2), ("a->b", 2), ("main.rs:10", 3), ("\"hi", 4), ("NOT", 4), ("%", 5), ("---", 5)];
    for (query, id) in cases {
        assert_eq!(ids(&scratch, &Search::new(query)), [id], "{query}");
    }
    for query in ["content:hello", "NEAR(a b)", "'; DROP TABLE messages; --", "a\0b", "^", "*", "\"\""] {
        assert_eq!(scratch.search(query), [], "{query}");
    }
}

#[test]
fn phrases_prefixes_and_parts_of_words() {
    let scratch = said(&["connection refused", "refused the connection", "concatenate", "a cat", "Größe"]);
    let cases: [(_, &[i64]); 6] = [
        ("connection refused", &[1, 2]),
        ("\"connection refused\"", &[1]),
        ("conc*", &[3]),
        ("cat", &[4]),
        ("catena", &[3]),
        ("GRÖßE", &[5]),
    ];
    for (query, expected) in cases {
        assert_eq!(ids(&scratch, &Search::new(query)), expected, "{query}");
    }
}

#[test]
fn chinese_words_of_any_length_are_found_in_text_parts_and_arguments() {
    let call = Message::tool_call("call", "write_file", r#"{"content": "\u8bf7\u68c0\u67e5\u5f52\u6863\u526f\u672c"}"#);
    let parts = Message::new("user", json!([{"type": "text", "text": "请检查归档副本"}, image()]));
    let scratch = Scratch::with(&[Message::new("user", "请检查归档副本。"), call, parts, Message::new("user", "别的")]);
    for query in ["档", "归档", "归档副本", "检查 副本"] {
        assert_eq!(ids(&scratch, &Search::new(query)), [1, 2, 3], "{query}");
    }
    assert_eq!(scratch.search("iVBORw0KGgo"), [], "an image is not text");
}

#[test]
fn escaped_text_is_found_in_any_letter_case() {
    let result =
        Message::tool_result("call", r#"{"output": "\u041f\u0440\u0438\u0432\u0435\u0442 \ud83d\ude00 \u003c="}"#);
    let scratch = Scratch::with(&[result]);
    assert_eq!(["привет", "😀", "<="].map(|query| scratch.search(query).len()), [1; 3]);
}

#[test]
fn words_deep_in_a_result_or_after_an_escape_are_found_too() {
    let deep = Message::tool_result("a", body("top", 50_000) + "needle");
    let after_escape = Message::tool_result("b", json!({"output": "first\nneedle"}).to_string());
    let scratch = Scratch::with(&[Message::new("user", "a needle"), deep, after_escape]);
    assert_eq!(ids(&scratch, &Search::new("needle")), [1, 2, 3]);
    assert_eq!(ids(&scratch, &Search::new("top needle")), [2]);
}

#[test]
fn a_word_that_the_index_cuts_in_two_is_no_hit_for_its_first_half() {
    let cut = Message::tool_result("call", " ".repeat(8192 - "unit1".len()) + "unit19");
    assert_eq!(ids(&Scratch::with(&[cut, Message::new("user", "unit1")]), &Search::new("unit1")), [2]);
}

#[test]
fn session_role_and_limit_narrow_both_the_index_and_the_scan() {
    let messages = [Message::new("user", "word 归档"), Message::new("assistant", "word 归档")];
    let mut scratch = Scratch::with(&messages);
    scratch.add_session("other", None, &messages);
    for query in ["word", "归档"] {
        let mut search = Search::new(query);
        search.roles = vec!["assistant".into()];
        let hits = scratch.store.search(&search).unwrap();
        assert_eq!(
            Vec::from_iter(hits.iter().map(|hit| (&*hit.session_id, &*hit.role))),
            [("other", "assistant"), (SESSION, "assistant")]
        );
        search.session_id = Some(SESSION.into());
        assert_eq!(ids(&scratch, &search), [2]);
        for limit in [0, 3] {
            let mut search = Search::new(query);
            search.limit = limit;
            assert_eq!(ids(&scratch, &search).len(), limit);
        }
    }
}

#[test]
fn hidden_rows_are_not_found() {
    let scratch = said(&["first word", "hidden word"]);
    scratch.execute("UPDATE messages SET display_kind = 'hidden' WHERE id = 2");
    assert_eq!(ids(&scratch, &Search::new("word")), [1]);
}

#[test]
fn accents_and_what_separates_the_words_of_a_phrase_make_no_difference() {
    let scratch = said(&["un café noir", "un cafe-noir", "noir, un café", "e\u{301}cole İstanbul straße"]);
    assert_eq!(ids(&scratch, &Search::new("cafe")), [1, 2, 3]);
    assert_eq!(
        ["ecole", "école", "istanbul", "strasse"].map(|query| ids(&scratch, &Search::new(query)).len()),
        [1, 1, 1, 0]
    );
    assert_eq!(ids(&scratch, &Search::new("\"CAFÉ noir\"")), [1, 2]);
}

#[test]
fn a_message_with_a_huge_word_or_very_many_words_is_found() {
    let many = (0..260_000).map(|number| format!("w{number} ")).collect::<String>();
    let scratch = said(&[&many, &format!("{} tail", "x".repeat(100_000)), "other"]);
    assert_eq!(
        ["w259999", "tail", "w260000"].map(|query| ids(&scratch, &Search::new(query))),
        [vec![1], vec![2], vec![]]
    );
}

#[test]
fn an_empty_or_endless_query_is_refused() {
    let scratch = said(&["数"]);
    let kind = |query: &str| scratch.store.search(&Search::new(query)).unwrap_err().kind();
    assert_eq!([kind("  "), kind(&"x".repeat(2049))], [ErrorKind::InvalidInput, ErrorKind::LimitExceeded]);
    assert_eq!(scratch.search(&"k".repeat(2048)), []);
}
