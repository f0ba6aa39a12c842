//! Homes, `config`, and the `sessions` commands that explain, list, delete, check and repair.

mod bad_input;
mod check;
mod config;
mod delete;
mod homes;
mod list;
mod stats;
mod surroundings;

use secateur::Message;
use serde_json::Value;

use crate::support::Home;

impl Home {
    #[track_caller]
    fn execute(&self, sql: &str) {
        self.sql().execute_batch(sql).unwrap();
    }

    /// An ended session with one message, written so many days ago. `columns` are further SQL assignments.
    fn add_idle(&self, id: &str, days: u32, columns: &str) {
        let then = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - f64::from(days) * 86_400.0;
        self.add_session(id, &[Message::new("user", format!("words of {id}")).with("timestamp", then)]);
        let age = "UPDATE sessions SET started_at = ?2, ended_at = ?2, last_activity_at = NULL WHERE id = ?1";
        self.sql().execute(age, (id, then)).unwrap();
        if !columns.is_empty() {
            self.sql().execute(&format!("UPDATE sessions SET {columns} WHERE id = ?1"), [id]).unwrap();
        }
    }

    /// The ids that a `sessions` command prints, in its order.
    #[track_caller]
    fn printed_ids(&self, arguments: &[&str]) -> Vec<String> {
        texts(&self.json(&[&["sessions"], arguments].concat()), "id")
    }

    /// Every value of these tables, to show that nothing changed.
    fn values_of(&self, tables: &[&str]) -> Vec<String> {
        let connection = self.sql();
        let rows = |table: &&str| {
            let mut select = connection.prepare(&format!("SELECT * FROM {table}")).unwrap();
            let width = select.column_count();
            let spell = |row: &rusqlite::Row<'_>| Ok((0..width).map(|at| format!("{:?}", row.get_ref(at))).collect());
            select.query_map([], spell).unwrap().map(Result::unwrap).collect::<Vec<String>>()
        };
        tables.iter().flat_map(rows).collect()
    }
}

#[track_caller]
fn texts(objects: &Value, key: &str) -> Vec<String> {
    objects.as_array().unwrap().iter().map(|object| object[key].as_str().unwrap().to_owned()).collect()
}
