//! A table's definition, and whether a record can be one of its rows.

use rusqlite::Connection;

use crate::error::Result;
use crate::hermes::cell::CellRef;

#[derive(Debug, Clone)]
pub(crate) struct Table {
    pub(crate) name: String,
    pub(crate) sql: String,
    /// 0 if the file's own definition is lost, and ours stands in for it.
    pub(crate) root: u32,
    pub(crate) has_rowids: bool,
    /// The columns in the order in which a record stores them.
    pub(crate) fields: Vec<Field>,
}

#[derive(Debug, Clone)]
pub(crate) struct Field {
    pub(crate) name: String,
    pub(super) declared_type: String,
    pub(super) is_required: bool,
    pub(super) default: Option<String>,
    /// An `INTEGER PRIMARY KEY`. Its value is the row id, and the record has NULL in its place.
    pub(crate) is_rowid: bool,
    pub(crate) is_generated: bool,
}

impl Table {
    /// Describes a table that exists in `conn`.
    pub(super) fn describe(conn: &Connection, name: &str, root: u32) -> Result<Self> {
        let (sql, has_rowids): (String, bool) = conn.query_row(
            "SELECT sql, NOT wr FROM sqlite_schema, pragma_table_list(?1) AS list
             WHERE sqlite_schema.name = ?1 AND sqlite_schema.type = 'table'",
            [name],
            |row| row.try_into(),
        )?;
        // A virtual generated column is not stored. A table without row ids stores its key first.
        let mut columns = conn.prepare_cached(
            "SELECT name, upper(type), \"notnull\", dflt_value,
                    ?2 AND pk AND upper(type) = 'INTEGER' AND max(pk) OVER () = 1, hidden = 3
             FROM pragma_table_xinfo(?1) WHERE hidden != 2 ORDER BY ?2 OR pk = 0, iif(?2, 0, pk), cid",
        )?;
        let fields = columns.query_map((name, has_rowids), |row| {
            let (name, declared_type, is_required, default, is_rowid, is_generated) = row.try_into()?;
            Ok(Field { name, declared_type, is_required, default, is_rowid, is_generated })
        })?;
        Ok(Self { name: name.to_owned(), sql, root, has_rowids, fields: fields.collect::<Result<_, _>>()? })
    }

    /// A record's value in this column. NULL if the table or the record lacks it.
    pub(crate) fn value<'a>(&self, values: &[CellRef<'a>], column: &str) -> CellRef<'a> {
        let position = self.fields.iter().position(|field| field.name == column);
        position.and_then(|at| values.get(at).copied()).unwrap_or(CellRef::Null)
    }

    /// Whether SQLite could have stored these values in this table. A row that predates a column is shorter.
    pub(crate) fn allows(&self, values: &[CellRef<'_>]) -> bool {
        let allows = |(at, field): (usize, &Field)| match values.get(at) {
            None => !field.is_required || field.default.is_some(),
            Some(value) if field.is_rowid => value.is_null(),
            Some(CellRef::Null) => !field.is_required,
            Some(CellRef::Integer(_) | CellRef::Real(_)) => field.declared_type != "TEXT",
            Some(_) => true,
        };
        values.len() <= self.fields.len() && self.fields.iter().enumerate().all(allows)
    }

    /// A stricter test, for a record that the table's own tree does not lead to: each value has its column's type.
    pub(crate) fn resembles(&self, values: &[CellRef<'_>]) -> bool {
        let is_typical = |(field, value): (&Field, &CellRef<'_>)| match value {
            CellRef::Text(_) => !["INTEGER", "REAL", "BLOB"].contains(&field.declared_type.as_str()),
            CellRef::Blob(_) => !["INTEGER", "REAL"].contains(&field.declared_type.as_str()),
            CellRef::Real(_) => field.declared_type != "INTEGER",
            _ => true,
        };
        let has_key = self.fields.first().zip(values.first()).is_some_and(|(key, it)| key.is_rowid || !it.is_null());
        self.allows(values) && has_key && self.fields.iter().zip(values).all(is_typical)
    }
}
