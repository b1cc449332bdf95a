//! What has been seen in one column, or in one field within it, and the type that follows.
//!
//! Adding one to another gives the same in any order, and so does not depend on how files arrive.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::text::Text;
use crate::sql::reads::Format;
use crate::sql::types::{self, Type};

/// An object with more keys than this, all of one type, is a map.
const MOST_LIKE_FIELDS: usize = 200;
/// With more than this, it is one whatever their types.
pub const MOST_FIELDS: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Seen {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<Text>,
    /// The types of the values that their file gives a type.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub scalars: BTreeSet<String>,
    /// The types that files declare where they have only NULLs. These count only if no file has a value.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub declared: BTreeSet<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_inexact_integers: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<Box<Seen>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<Vec<Field>>,
    /// Of a map, unless they are text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Box<Seen>>,
    /// The values of maps, and of objects that have too many keys to be structs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entries: Option<Box<Seen>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    /// The first path that has it, and its place there. Fields are in this order.
    pub origin: (String, usize),
    pub seen: Seen,
}

impl Field {
    /// As one file has it, wherever that file is.
    pub fn new(name: String, place: usize, seen: Seen) -> Self {
        Self { name, origin: (String::new(), place), seen }
    }
}

/// Where `name` is among `fields`. `likely` is tried first, since most files agree on an order.
pub fn place_of(fields: &[Field], name: &str, likely: usize, format: Format) -> Option<usize> {
    let is_meant =
        |field: &Field| field.name == name || format != Format::Json && field.name.eq_ignore_ascii_case(name);
    if fields.get(likely).is_some_and(is_meant) { Some(likely) } else { fields.iter().position(is_meant) }
}

/// Adds the fields of the file at `path`.
pub fn add_fields(fields: &mut Vec<Field>, others: &[Field], path: &str, format: Format) {
    let mut likely = 0;
    for other in others {
        let origin = if other.origin.0.is_empty() { path } else { &other.origin.0 };
        let place = place_of(fields, &other.name, likely, format).unwrap_or(fields.len());
        let first = || (origin.to_owned(), other.origin.1);
        match fields.get_mut(place) {
            None => fields.push(Field { name: other.name.clone(), origin: first(), seen: Seen::default() }),
            Some(known) if (origin, other.origin.1) < (&known.origin.0, known.origin.1) => {
                known.name.clone_from(&other.name);
                known.origin = first();
            }
            Some(_) => {}
        }
        fields[place].seen.add(&other.seen, path, format);
        likely = place + 1;
    }
    fields.sort_by(|one, other| one.origin.cmp(&other.origin));
}

pub fn without_origins(fields: &[Field]) -> Vec<Field> {
    fn strip(seen: &Seen) -> Seen {
        let within = |seen: &Option<Box<Seen>>| seen.as_deref().map(strip).map(Box::new);
        let fields = seen.fields.as_deref().map(without_origins);
        Seen { items: within(&seen.items), entries: within(&seen.entries), fields, ..seen.clone() }
    }
    fields.iter().map(|field| Field::new(field.name.clone(), field.origin.1, strip(&field.seen))).collect()
}

/// A struct's names must differ in more than case, and none may be empty.
pub fn can_be_named(fields: &[Field]) -> bool {
    let mut names = HashSet::new();
    !fields.is_empty() && fields.iter().all(|field| !field.name.is_empty() && names.insert(field.name.to_lowercase()))
}

impl Seen {
    pub fn of_type(data_type: &Type) -> Self {
        let field =
            |(place, (name, own)): (usize, &(String, Type))| Field::new(name.clone(), place, Self::of_type(own));
        match data_type {
            Type::Scalar(name) if name == types::NULL => Self::default(),
            Type::Scalar(name) => Self { scalars: [name.clone()].into(), ..Self::default() },
            Type::List(item) => Self { items: Some(Box::new(Self::of_type(item))), ..Self::default() },
            Type::Map(key, value) => Self {
                keys: Some(Box::new(Self::of_type(key))),
                entries: Some(Box::new(Self::of_type(value))),
                ..Self::default()
            },
            Type::Struct(own) => Self { fields: Some(own.iter().enumerate().map(field).collect()), ..Self::default() },
        }
    }

    pub fn add_scalar(&mut self, data_type: &str) {
        if !self.scalars.contains(data_type) {
            self.scalars.insert(data_type.to_owned());
        }
    }

    pub fn add(&mut self, other: &Self, path: &str, format: Format) {
        if let Some(text) = &other.text {
            self.text.get_or_insert_with(Text::any).add(text);
        }
        other.scalars.iter().for_each(|data_type| self.add_scalar(data_type));
        self.declared.extend(other.declared.iter().cloned());
        self.has_inexact_integers |= other.has_inexact_integers;
        for (own, other) in
            [(&mut self.items, &other.items), (&mut self.keys, &other.keys), (&mut self.entries, &other.entries)]
        {
            if let Some(other) = other {
                own.get_or_insert_default().add(other, path, format);
            }
        }
        if let Some(others) = &other.fields {
            add_fields(self.fields.get_or_insert_default(), others, path, format);
        }
        if format == Format::Json {
            self.limit_fields();
        }
    }

    /// Keys that are data, such as ids, would be remembered without end.
    pub fn limit_fields(&mut self) {
        let is_map = self.entries.is_some();
        for field in self.fields.take_if(|fields| is_map || fields.len() > MOST_FIELDS).into_iter().flatten() {
            self.entries.get_or_insert_default().add(&field.seen, "", Format::Json);
        }
    }

    pub fn has_values(&self) -> bool {
        self.kinds() > 0
    }

    fn kinds(&self) -> usize {
        let is_object = self.fields.is_some() || self.entries.is_some();
        let kinds = [self.text.is_some(), !self.scalars.is_empty(), self.items.is_some(), is_object];
        kinds.into_iter().filter(|is_seen| *is_seen).count()
    }

    pub fn data_type(&self, format: Format) -> Type {
        // It holds any value unchanged.
        let mixed = || Type::scalar(if format == Format::Json { "JSON" } else { "VARCHAR" });
        if self.kinds() > 1 {
            return mixed();
        }
        if let Some(text) = &self.text {
            return Type::scalar(text.data_type());
        }
        if let Some(items) = &self.items {
            return Type::List(Box::new(items.data_type(format)));
        }
        if let Some(entries) = &self.entries {
            let keys = self.keys.as_ref().map_or(Type::scalar("VARCHAR"), |keys| keys.data_type(format));
            return Type::Map(Box::new(keys), Box::new(entries.data_type(format)));
        }
        if let Some(fields) = &self.fields {
            return object_type(fields, format);
        }
        let scalars = if self.scalars.is_empty() { &self.declared } else { &self.scalars };
        if scalars.is_empty() {
            return Type::scalar(if format == Format::Csv { "VARCHAR" } else { types::NULL });
        }
        match types::widest(scalars) {
            Some(widest) if widest == "DOUBLE" && self.has_inexact_integers => mixed(),
            Some(widest) => Type::parse(&widest),
            None => mixed(),
        }
    }

    /// Whether its values are kept only as text, or as JSON.
    pub fn is_untyped(&self, format: Format) -> bool {
        let data_type = self.data_type(format);
        self.has_values() && (data_type.is("VARCHAR") || data_type.is("JSON"))
    }
}

fn object_type(fields: &[Field], format: Format) -> Type {
    let typed = Vec::from_iter(fields.iter().map(|field| (field.name.clone(), field.seen.data_type(format))));
    let shared = typed.first().map(|(_, first)| first).filter(|first| typed.iter().all(|(_, own)| own == *first));
    let by_text = |values| Type::Map(Box::new(Type::scalar("VARCHAR")), Box::new(values));
    match shared {
        _ if format != Format::Json => Type::Struct(typed),
        Some(shared) if typed.len() > MOST_LIKE_FIELDS => by_text(shared.clone()),
        _ if can_be_named(fields) => Type::Struct(typed),
        _ => by_text(Type::scalar("JSON")),
    }
}
