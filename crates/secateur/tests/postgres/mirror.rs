//! A copy of a store in Hermes's tables, so that the shared tests can run their SQL, and write the changes back.
//!
//! It reads and writes `cells` by itself, as docs/formats/store.md describes them.

use std::collections::{BTreeMap, HashSet};

use rusqlite::Connection;
use rusqlite::types::ValueRef;
use tokio_postgres::types::Type;

use crate::server::Session;

/// By column: the type's tag and the bytes.
type Cells = BTreeMap<String, (u8, Vec<u8>)>;

/// The columns that `messages` has on the server, with the tag of their type.
const OWN_COLUMNS: [(&str, u8); 7] = [
    ("session_id", b't'),
    ("id", b'i'),
    ("active", b'i'),
    ("compacted", b'i'),
    ("timestamp", b'r'),
    ("role", b't'),
    ("content", b't'),
];

pub(crate) struct Mirror {
    pub(crate) file: Connection,
}

fn unpack(mut packed: &[u8]) -> Cells {
    fn sized(packed: &mut &[u8]) -> Vec<u8> {
        let length = u32::from_be_bytes(packed.split_off(..4).unwrap().try_into().unwrap());
        packed.split_off(..length as usize).unwrap().to_vec()
    }
    let mut cells = Cells::new();
    while !packed.is_empty() {
        let name = String::from_utf8(sized(&mut packed)).unwrap();
        cells.insert(name, (*packed.split_off_first().unwrap(), sized(&mut packed)));
    }
    cells
}

fn pack(cells: &Cells) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    cells.iter().flat_map(|(name, (tag, bytes))| [sized(name.as_bytes()), vec![*tag], sized(bytes)].concat()).collect()
}

impl Mirror {
    pub(crate) fn of(session: &Session) -> Self {
        let file = Connection::open_in_memory().unwrap();
        file.execute_batch(include_str!("../../src/engine/sqlite/sql/tables.sql")).unwrap();
        // On the server each session numbers its own rows, and titles may repeat.
        let select = "SELECT sql FROM sqlite_schema WHERE name = 'messages'";
        let messages: String = file.query_row(select, [], |row| row.get(0)).unwrap();
        let messages = messages.replace("PRIMARY KEY AUTOINCREMENT", "");
        let loosen =
            format!("PRAGMA foreign_keys = OFF; DROP TABLE messages; {messages}; DROP INDEX idx_sessions_title_unique");
        file.execute_batch(&loosen).unwrap();
        let mirror = Self { file };
        for row in session.query("SELECT cells FROM sessions", &[]) {
            mirror.insert("sessions", &unpack(row.get(0)));
        }
        let select =
            "SELECT session_id, int8send(id), int8send(active), int8send(compacted), float8send(\"timestamp\"),
                             role, content, cells FROM messages ORDER BY 1, 2";
        for row in session.query(select, &[]) {
            let mut cells = unpack(row.get(OWN_COLUMNS.len()));
            for (at, (name, tag)) in OWN_COLUMNS.into_iter().enumerate() {
                row.get::<_, Option<Vec<u8>>>(at).map(|bytes| cells.entry(name.into()).or_insert((tag, bytes)));
            }
            mirror.insert("messages", &cells);
        }
        mirror
    }

    fn insert(&self, table: &str, cells: &Cells) {
        let names = Vec::from_iter(cells.keys().map(|name| format!("\"{name}\"")));
        let insert = format!("INSERT INTO {table} ({}) VALUES (?{})", names.join(", "), ", ?".repeat(names.len() - 1));
        let mut insert = self.file.prepare_cached(&insert).unwrap_or_else(|_| {
            names.iter().for_each(|name| _ = self.file.execute_batch(&format!("ALTER TABLE {table} ADD {name}")));
            self.file.prepare_cached(&insert).unwrap()
        });
        let values = cells.values().map(|(tag, bytes)| match tag {
            b'i' => ValueRef::Integer(i64::from_be_bytes(bytes[..].try_into().unwrap())),
            b'r' => ValueRef::Real(f64::from_be_bytes(bytes[..].try_into().unwrap())),
            b't' => ValueRef::Text(bytes),
            b'b' => ValueRef::Blob(bytes),
            _ => ValueRef::Null,
        });
        insert.execute(rusqlite::params_from_iter(values)).unwrap();
    }

    fn rows(&self, table: &str) -> Vec<Cells> {
        let mut select = self.file.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let names = Vec::from_iter(select.column_names().into_iter().map(str::to_owned));
        let cell = |value: ValueRef<'_>| match value {
            ValueRef::Null => None,
            ValueRef::Integer(number) => Some((b'i', number.to_be_bytes().to_vec())),
            ValueRef::Real(number) => Some((b'r', number.to_be_bytes().to_vec())),
            ValueRef::Text(bytes) => Some((b't', bytes.to_vec())),
            ValueRef::Blob(bytes) => Some((b'b', bytes.to_vec())),
        };
        let cells = |row: &rusqlite::Row<'_>| {
            Ok(names
                .iter()
                .enumerate()
                .filter_map(|(at, name)| Some((name.clone(), cell(row.get_ref_unwrap(at))?)))
                .collect())
        };
        select.query_map([], cells).unwrap().map(Result::unwrap).collect()
    }

    /// Runs SQL that updates rows, and writes those that it has changed to the server.
    pub(crate) fn change(self, sql: &str, session: &Session) {
        let before = HashSet::<_>::from_iter([self.rows("sessions"), self.rows("messages")].concat());
        self.file.execute_batch(sql).unwrap();
        let changed = |table| self.rows(table).into_iter().filter(|row| !before.contains(row));
        for row in changed("sessions") {
            let owner = row.get("user_id").map(|(_, owner)| owner);
            let values =
                [(&row["id"].1 as _, Type::BYTEA), (&pack(&row) as _, Type::BYTEA), (&owner as _, Type::BYTEA)];
            session.query("UPDATE sessions SET cells = $2, owner = $3 WHERE id = $1", &values);
        }
        for mut row in changed("messages") {
            let [session_id, id, active, compacted, time, role, content] = OWN_COLUMNS.map(|(name, own_tag)| {
                row.get(name).is_some_and(|(tag, _)| *tag == own_tag).then(|| row.remove(name).unwrap().1)
            });
            let [id, active, compacted] =
                [id, active, compacted].map(|it| i64::from_be_bytes(it.unwrap()[..].try_into().unwrap()));
            let time = time.map(|bytes| f64::from_be_bytes(bytes[..].try_into().unwrap()));
            let update = format!(
                "UPDATE messages SET (active, compacted, \"timestamp\", role, content, cells, words)
                     = ({active}, {compacted}, $2, $3, $4, $5, '{{0}}') WHERE session_id = $1 AND id = {id}"
            );
            let [session_id, role, content, cells] = [session_id, role, content, Some(pack(&row))];
            let bytes = |value| (value, Type::BYTEA);
            session.query(
                &update,
                &[bytes(&session_id as _), (&time, Type::FLOAT8), bytes(&role), bytes(&content), bytes(&cells)],
            );
        }
    }
}
