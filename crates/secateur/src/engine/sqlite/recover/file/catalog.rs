//! Finding the file's schema, also when page 1, which is its root, is lost.

use std::collections::BTreeMap;

use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use super::image::Image;
use super::known_tables::stand_ins;
use super::page::Page;
use super::record::decode;
use super::table::Table;
use super::tree::{FreeList, Tree, Uses};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::CellRef;
use crate::progress::{Progress, step};

/// Hermes has about a hundred.
const MOST_OBJECTS: usize = 5000;
/// How many leaves with long records are compared with the known column orders.
const MOST_SHAPES: usize = 50_000;

/// A row of `sqlite_schema`.
#[derive(Debug, Clone)]
pub(crate) struct Object {
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) root: u32,
    /// Empty for an index that SQLite makes by itself.
    pub(crate) sql: String,
}

#[derive(Debug)]
pub(crate) struct Catalog {
    /// In the order in which they were created.
    pub(crate) objects: Vec<Object>,
    /// The ordinary tables whose definitions SQLite accepts, and stand-ins for lost ones.
    pub(crate) tables: Vec<Table>,
    /// Whether the schema's own tree is damaged.
    pub(crate) is_damaged: bool,
}

impl Catalog {
    pub(super) fn read(image: &Image<'_>, free: &FreeList, uses: &mut Uses, progress: &dyn Progress) -> Result<Self> {
        let tree = Tree::walk(image, 1, true, uses, is_schema_leaf);
        let mut objects = BTreeMap::new();
        let mut chains = Uses::of(image);
        for page in tree.pages.iter().filter_map(|&number| image.page(number)) {
            collect(image, &page, &mut chains, &mut objects);
        }
        let mut shapes = Vec::new();
        if !tree.is_sound() {
            for number in (1..=image.page_count).filter(|number| !free.pages.contains(number)) {
                step(progress, 0)?;
                match image.page(number).filter(Page::is_table_leaf) {
                    Some(page) if is_schema_leaf(&page) => collect(image, &page, &mut chains, &mut objects),
                    Some(page) if shapes.len() < MOST_SHAPES => {
                        shapes.extend(page.shape().filter(|it| (6..100).contains(&it.len())))
                    }
                    _ => {}
                }
            }
        }
        if objects.len() > MOST_OBJECTS {
            let message = format!("its schema has over {MOST_OBJECTS} tables, indexes and triggers");
            return Err(Error::new(ErrorKind::LimitExceeded, message).with_hint("name a Hermes state.db"));
        }
        let mut objects: Vec<_> = objects.into_values().collect();
        objects.sort_by_key(|(rowid, _)| *rowid);
        let objects: Vec<_> = objects.into_iter().map(|(_, object)| object).collect();
        let mut tables = describe_tables(&objects)?;
        if !tree.is_sound() {
            tables.extend(stand_ins(&tables, &shapes)?);
        }
        Ok(Self { objects, tables, is_damaged: !tree.is_sound() })
    }

    pub(crate) fn table(&self, name: &str) -> Option<&Table> {
        self.tables.iter().find(|table| table.name == name)
    }

    pub(crate) fn object(&self, name: &str) -> Option<&Object> {
        self.objects.iter().find(|object| object.name == name)
    }
}

impl Object {
    pub(crate) fn is_virtual_table(&self) -> bool {
        self.kind == "table" && self.sql.starts_with("CREATE VIRTUAL TABLE ")
    }

    /// Whether its SQL creates an object of its kind. The file is not trusted, so nothing else is ever run.
    fn is_definition(&self) -> bool {
        let start = format!("CREATE {} ", self.kind.to_uppercase());
        self.sql.is_empty()
            || self.sql.replacen("UNIQUE INDEX", "INDEX", 1).starts_with(&start)
            || self.is_virtual_table()
    }
}

fn is_schema_leaf(page: &Page) -> bool {
    use CellRef::{Integer, Null, Text};
    matches!(page.shape().as_deref(), Some([Text(_), Text(_), Text(_), Integer(_), Text(_) | Null]))
}

/// Adds a page's objects, each with its row id. Of two versions the longer is newer, as Hermes only adds columns.
fn collect(image: &Image<'_>, page: &Page, chains: &mut Uses, objects: &mut BTreeMap<(String, String), (i64, Object)>) {
    for slot in &page.slots {
        let Some(payload) = image.payload(page, slot, |page| chains.take(page)) else { continue };
        let Some(object) = decode(&payload.bytes).as_deref().and_then(object_of) else { continue };
        let key = (object.kind.clone(), object.name.clone());
        if objects.len() <= MOST_OBJECTS
            && objects.get(&key).is_none_or(|(_, known)| known.sql.len() < object.sql.len())
        {
            objects.insert(key, (slot.rowid, object));
        }
    }
}

fn object_of(values: &[CellRef<'_>]) -> Option<Object> {
    let [kind, name, _, root, sql] = values else { return None };
    let object = Object {
        kind: kind.valid_text().filter(|kind| ["table", "index", "view", "trigger"].contains(kind))?.to_owned(),
        name: name.valid_text()?.to_owned(),
        root: root.integer()?.try_into().ok()?,
        sql: if sql.is_null() { String::new() } else { sql.valid_text()?.to_owned() },
    };
    object.is_definition().then_some(object)
}

/// Has SQLite parse each table's definition, in an empty database.
fn describe_tables(objects: &[Object]) -> Result<Vec<Table>> {
    let mut scratch = Connection::open_in_memory()?;
    // `CREATE TABLE ... AS SELECT` could run for ever, and SQLite never stores a definition in that form.
    scratch.authorizer(Some(|request: AuthContext<'_>| match request.action {
        AuthAction::Select => Authorization::Deny,
        _ => Authorization::Allow,
    }))?;
    let ordinary = objects.iter().filter(|object| object.kind == "table" && !object.is_virtual_table());
    let created: Vec<_> =
        ordinary.filter(|table| table.name == "sqlite_sequence" || scratch.execute(&table.sql, []).is_ok()).collect();
    scratch.authorizer(None::<fn(AuthContext<'_>) -> Authorization>)?;
    Ok(created.into_iter().filter_map(|table| Table::describe(&scratch, &table.name, table.root).ok()).collect())
}
