//! A statement with its parameters, and the values of its result.

use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, ToSql, Type};

use crate::error::{Error, ErrorKind, Result};

/// SQL that names its tables as `secateur.NAME`. The store's own schema is put in when it is sent.
pub(crate) struct Statement {
    pub(crate) sql: String,
    pub(super) values: Vec<(Box<dyn ToSql + Send + Sync>, Type)>,
    /// Whether `sql` may be several statements. Such a script has no parameters and gives no rows.
    pub(super) is_script: bool,
}

pub(crate) trait Parameter: ToSql + Send + Sync + 'static {
    const TYPE: Type;
}

macro_rules! parameters {
    ($($rust:ty => $sql:ident,)*) => {
        $(impl Parameter for $rust {
            const TYPE: Type = Type::$sql;
        })*
    };
}

parameters! {
    bool => BOOL,
    i32 => INT4,
    i64 => INT8,
    f64 => FLOAT8,
    String => TEXT,
    Vec<u8> => BYTEA,
    Vec<i32> => INT4_ARRAY,
    Vec<i64> => INT8_ARRAY,
    Vec<String> => TEXT_ARRAY,
    Vec<Vec<u8>> => BYTEA_ARRAY,
}

impl<T: Parameter> Parameter for Option<T> {
    const TYPE: Type = T::TYPE;
}

impl Statement {
    pub(crate) fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), values: Vec::new(), is_script: false }
    }

    pub(crate) fn script(sql: impl Into<String>) -> Self {
        Self { is_script: true, ..Self::new(sql) }
    }

    /// Binds the next numbered parameter.
    pub(crate) fn with<T: Parameter>(mut self, value: T) -> Self {
        self.values.push((Box::new(value), T::TYPE));
        self
    }

    pub(crate) fn with_bytes(self, value: impl AsRef<[u8]>) -> Self {
        self.with(value.as_ref().to_vec())
    }

    pub(crate) fn with_list(self, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.with(Vec::from_iter(values.into_iter().map(|value| value.as_ref().to_vec())))
    }

    /// Adds SQL, in which `$?` stands for this value.
    pub(crate) fn then<T: Parameter>(self, sql: &str, value: T) -> Self {
        let mut longer = self.with(value);
        longer.sql += &sql.replace("$?", &format!("${}", longer.values.len()));
        longer
    }

    pub(crate) fn then_sql(mut self, sql: &str) -> Self {
        self.sql += sql;
        self
    }
}

pub(crate) fn column<'a, T: FromSql<'a>>(row: &'a Row, at: usize) -> Result<T> {
    row.try_get(at).map_err(|error| {
        Error::new(ErrorKind::NotAStore, format!("a table of the store has been altered: {error}")).caused_by(error)
    })
}
