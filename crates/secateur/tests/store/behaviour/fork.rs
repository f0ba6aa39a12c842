//! Forks: sessions of their own, with all that their transcripts refer to and nothing that came later.

use secateur::catalog::Listing;
use secateur::{ErrorKind, Fit, Fork, Message, NewSession};
use serde_json::json;

use super::Scratch;
use crate::support::*;

#[test]
fn a_fork_is_listed_and_outlives_its_source_with_its_originals() {
    let mut scratch = Scratch::with(&history());
    scratch.prune();
    let stubs = scratch.live();
    scratch.add_session("branch", Some(SESSION), &stubs);
    let id = scratch.store.fork("branch", &Fork::default()).unwrap();
    scratch.store.delete_sessions(&scratch.store.plan_delete_several(&["branch", SESSION]).unwrap(), &()).unwrap();

    assert_eq!(scratch.store.list_sessions(&Listing::default()).unwrap()[0].id, id);
    assert_eq!(scratch.store.messages(&id).unwrap(), stubs);
    assert_eq!(scratch.store.full_history(&id).unwrap(), history());
    assert_eq!(scratch.store.session_info(&id).unwrap().message_count, 17);
    scratch.engine.assert_indexes_match_rows();
}

#[test]
fn a_fork_has_its_sources_owner_prompt_and_settings() {
    let mut scratch = Scratch::with(&[]);
    let source = NewSession::default().with_id("own").with_owner("ada").with_title("Roses").with_model("m");
    let config = patch(json!({"keep": 1, "_delegate_from": SESSION}));
    scratch.store.create_session(&source.with_system_prompt("Be brief.").with_model_config(config)).unwrap();
    scratch.store.fork("own", &Fork::default().with_id("copy")).unwrap();
    let info = json!(scratch.store.session_info("copy").unwrap());
    let about = ["owner", "title", "model", "model_config"].map(|key| &info[key]);
    assert_eq!(json!(about), json!(["ada", "Roses", "m", {"keep": 1}]));
    assert_eq!(scratch.store.system_prompt("copy").unwrap().unwrap(), "Be brief.");

    scratch.store.rename(SESSION, "Tulips").unwrap();
    let id = scratch.store.fork(SESSION, &Fork::default()).unwrap();
    assert_eq!(scratch.store.session_info(&id).unwrap().title.unwrap(), "Tulips (2)");
}

#[test]
fn a_fork_at_any_message_of_a_compacted_session_has_the_history_up_to_it_and_no_later_word() {
    let mut scratch = Scratch::with(&[Message::new("system", "Be brief.")]);
    let mut compactions = 0;
    for turn in 0..10 {
        let results = ["a", "b"].map(
            |id| json!({"type": "tool_result", "tool_use_id": id, "content": body(&format!("turn{turn}x{id}"), 2500)}),
        );
        let calls = ["a", "b"].map(|id| json!({"type": "tool_use", "id": id, "name": "read", "input": {}}));
        let messages = [
            Message::new("user", format!("turn{turn}x asks")),
            Message::new("assistant", json!(calls)),
            Message::new("user", json!(results)),
            Message::new("assistant", body(&format!("turn{turn}x"), 2500)),
        ];
        scratch.store.append_batch(SESSION, &messages).unwrap();
        compactions += u32::from(scratch.try_fit(&Fit::new(3500)).unwrap().compacted);
    }
    assert!(compactions > 2);
    let history = scratch.store.full_history(SESSION).unwrap();
    for (at, last) in history.iter().enumerate() {
        let id = scratch.store.fork(SESSION, &Fork::default().with_at(last.id().unwrap())).unwrap();
        assert_eq!(scratch.store.full_history(&id).unwrap(), history[..=at], "at {at}");
        let later = format!(
            "SELECT count(*) FROM messages WHERE session_id = '{id}' AND content LIKE '%turn{}x%'",
            at.div_ceil(4)
        );
        assert_eq!(scratch.column::<u64>(&later), [0], "at {at}");
        scratch.engine.assert_indexes_match_rows();
        scratch.store.delete_session(&id, false).unwrap();
    }
    assert_eq!(scratch.store.full_history(SESSION).unwrap(), history);
}

#[test]
fn a_fork_at_a_message_that_is_gone_or_under_a_taken_id_leaves_nothing() {
    let mut scratch = Scratch::with(&history());
    scratch.store.pop(SESSION).unwrap();
    let before = scratch.dump();
    for at in [17, 99] {
        assert_eq!(
            scratch.store.fork(SESSION, &Fork::default().with_at(at.into())).unwrap_err().kind(),
            ErrorKind::NotFound
        );
    }
    assert_eq!(
        scratch.store.fork(SESSION, &Fork::default().with_id(SESSION)).unwrap_err().kind(),
        ErrorKind::AlreadyExists
    );
    assert!(scratch.dump() == before);
}
