// An agent's loop: append, prune, and later find and recall what was pruned.
// Run it with `cargo run --example prune`.

use secateur::{Message, NewSession, Policy, Search, Store};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let mut store = Store::open_or_create(folder.path().join("state.db"))?;
    let id = store.create_session(&NewSession::default())?;
    let mut session = store.session(&id)?;
    let mut policy = Policy::default();
    policy.prune_tokens = 12_000;

    session.append(&mut store, &Message::new("user", "Build every part."))?;
    for part in 0..20 {
        let (call, arguments) = (format!("call_{part}"), format!(r#"{{"command": "make part{part}"}}"#));
        session.append(&mut store, &Message::tool_call(&call, "terminal", &arguments))?;
        session.append(&mut store, &Message::tool_result(&call, format!("compiling unit{part}\n").repeat(800)))?;
        let report = session.prune(&mut store, &policy, None)?;
        if report.edits > 0 {
            println!("pruned {} results: {} -> {} tokens", report.edits, report.tokens_before, report.tokens_after);
        }
    }

    // `session.messages()` is what goes to the model. What left it can still be found and read.
    let stub = &session.messages()[6];
    let original = store.recall(&id, stub.handle().ok_or("the result was not pruned")?)?;
    let hits = store.search(&Search::new("unit2"))?;
    println!("{} stands for {} bytes, which {} search hit finds", stub.text(), original.len(), hits.len());
    Ok(())
}
