//! Chainable setters for the option structs, which callers cannot build with a struct literal.

/// Gives a struct one `with_*` method for each line. The forms are:
///
/// - `with_limit => limit: usize` stores the value.
/// - `with_days => days: some u64` stores it in an `Option`.
/// - `with_title => title: some_into String` converts it first, so that a `&str` will do.
macro_rules! setters {
    ($options:ty { $($method:ident => $field:ident: $($how:ident)+ $(<$item:ty>)?,)+ }) => {
        impl $options {
            $(setters!(@method $method $field $($how)+ $(<$item>)?);)+
        }
    };
    (@method $method:ident $field:ident some $type:ty) => {
        setters!(@write $method $field $type, Some($field));
    };
    (@method $method:ident $field:ident some_into $type:ty) => {
        setters!(@write $method $field impl Into<$type>, Some($field.into()));
    };
    (@method $method:ident $field:ident $type:ty) => {
        setters!(@write $method $field $type, $field);
    };
    (@write $method:ident $field:ident $argument:ty, $value:expr) => {
        #[doc = concat!("Sets the field `", stringify!($field), "`.")]
        #[must_use]
        pub fn $method(mut self, $field: $argument) -> Self {
            self.$field = $value;
            self
        }
    };
}

pub(crate) use setters;
