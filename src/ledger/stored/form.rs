//! Pairs a stored type with the type in use, so that the compiler objects when only one of them changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};

use crate::digest::Digest;
use crate::graph::Row;

/// The stored form of `Live`.
pub trait Form<Live> {
    fn store(live: Live) -> Self;

    fn load(self) -> Live;
}

macro_rules! stored_as_they_are {
    ($($name:ty),*) => {$(
        impl Form<$name> for $name {
            fn store(live: $name) -> Self {
                live
            }

            fn load(self) -> $name {
                self
            }
        }
    )*};
}

stored_as_they_are!(bool, u32, u64, usize, f64, String, Digest, DateTime<Utc>, serde_json::Value, Row);

impl<Item> Form<BTreeSet<Item>> for BTreeSet<Item> {
    fn store(live: Self) -> Self {
        live
    }

    fn load(self) -> Self {
        self
    }
}

impl<Live, Stored: Form<Live>> Form<Option<Live>> for Option<Stored> {
    fn store(live: Option<Live>) -> Self {
        live.map(Stored::store)
    }

    fn load(self) -> Option<Live> {
        self.map(Stored::load)
    }
}

impl<Live, Stored: Form<Live>> Form<Vec<Live>> for Vec<Stored> {
    fn store(live: Vec<Live>) -> Self {
        live.into_iter().map(Stored::store).collect()
    }

    fn load(self) -> Vec<Live> {
        self.into_iter().map(Stored::load).collect()
    }
}

impl<Key: Ord, Live, Stored: Form<Live>> Form<BTreeMap<Key, Live>> for BTreeMap<Key, Stored> {
    fn store(live: BTreeMap<Key, Live>) -> Self {
        live.into_iter().map(|(key, value)| (key, Stored::store(value))).collect()
    }

    fn load(self) -> BTreeMap<Key, Live> {
        self.into_iter().map(|(key, value)| (key, value.load())).collect()
    }
}

impl<Live, Stored: Form<Live>> Form<Box<Live>> for Box<Stored> {
    fn store(live: Box<Live>) -> Self {
        Box::new(Stored::store(*live))
    }

    fn load(self) -> Box<Live> {
        Box::new((*self).load())
    }
}

impl<Live: Clone, Stored: Form<Live>> Form<Arc<Live>> for Arc<Stored>
where
    Stored: Clone,
{
    fn store(live: Arc<Live>) -> Self {
        Arc::new(Stored::store(Arc::unwrap_or_clone(live)))
    }

    fn load(self) -> Arc<Live> {
        Arc::new(Arc::unwrap_or_clone(self).load())
    }
}

pub fn is_default<Value: Default + PartialEq>(value: &Value) -> bool {
    *value == Value::default()
}

/// Declares the stored form of a struct or enum whose fields have the same names as those in use.
/// A field under `optional` is left out where it has its default.
macro_rules! stored {
    (struct $name:ident = $live:path {
        $($(#[$attribute:meta])* $field:ident: $kind:ty,)*
    } $(optional {
        $($(#[$optional_attribute:meta])* $optional:ident: $optional_kind:ty,)*
    })?) => {
        #[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        pub struct $name {
            $($(#[$attribute])* $field: $kind,)*
            $($(
                #[serde(default, skip_serializing_if = "is_default")]
                $(#[$optional_attribute])*
                $optional: $optional_kind,
            )*)?
        }

        impl Form<$live> for $name {
            fn store(live: $live) -> Self {
                Self { $($field: Form::store(live.$field),)* $($($optional: Form::store(live.$optional),)*)? }
            }

            fn load(self) -> $live {
                type Live = $live;
                Live { $($field: self.$field.load(),)* $($($optional: self.$optional.load(),)*)? }
            }
        }
    };
    ($(#[$outer:meta])* enum $name:ident = $live:path {
        $($(#[$attribute:meta])* $variant:ident $(($inner:ident: $inner_kind:ty))? $({ $field:ident: $kind:ty })?,)*
    }) => {
        #[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
        $(#[$outer])*
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $($(#[$attribute])* $variant $(($inner_kind))? $({ $field: $kind })?,)*
        }

        impl Form<$live> for $name {
            fn store(live: $live) -> Self {
                type Live = $live;
                match live {
                    $(Live::$variant $(($inner))? $({ $field })? => {
                        Self::$variant $((Form::store($inner)))? $({ $field: Form::store($field) })?
                    })*
                }
            }

            fn load(self) -> $live {
                type Live = $live;
                match self {
                    $(Self::$variant $(($inner))? $({ $field })? => {
                        Live::$variant $(($inner.load()))? $({ $field: $field.load() })?
                    })*
                }
            }
        }
    };
}

pub(super) use stored;
