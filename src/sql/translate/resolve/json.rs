//! The functions that take values of any type to JSON, and JavaScript functions, which are called through it.

use super::Resolver;
use super::format::Notation;
use crate::sql::translate::syntax::{Literal, Routine};
use crate::sql::translate::tree::{Expr, Form};
use crate::sql::translate::types::Type;
use crate::sql::translate::{Result, runtime};

/// Takes off the last argument if it is an option. The others come in pairs after the first.
fn option(arguments: &[Expr]) -> (&[Expr], Expr) {
    match arguments.split_last() {
        Some((last, rest)) if arguments.len().is_multiple_of(2) => (rest, last.clone()),
        _ => (arguments, Expr::new(Type::Bool, Form::Literal(Literal::Bool(true)))),
    }
}

impl Resolver<'_> {
    /// `None` where the listed form serves.
    pub(super) fn json_function(&mut self, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
        Ok(Some(match (name, arguments) {
            ("_json_path", [path]) if let Some(text) = path.as_text() => match runtime::json_path(text) {
                Ok(path) => Expr::text(&path),
                Err(message) => return self.invalid(message),
            },
            ("to_json_string", [value]) => self.written(value.clone(), Notation::Json)?,
            ("to_json_string", [value, is_pretty]) => {
                let text = self.written(value.clone(), Notation::Json)?;
                self.sharing(text, |own, text| {
                    let pretty = own.apply("_json_pretty", vec![text.clone()])?;
                    own.apply("if", vec![is_pretty.clone(), pretty, text])
                })?
            }
            ("to_json", [value]) => {
                let text = self.json_value_text(value)?;
                self.apply("_parsed_json", vec![text])?
            }
            ("to_json", [value, quotes_wide_numbers]) => {
                let texts = [self.written(value.clone(), Notation::Json)?, self.json_value_text(value)?];
                let text = self.apply("if", [vec![quotes_wide_numbers.clone()], texts.into()].concat())?;
                self.apply("_parsed_json", vec![text])?
            }
            ("json_array", _) => {
                let texts = self.json_texts(arguments.iter())?;
                Expr::template(Type::Json, "json_normalize('[' || array_to_string($1, ',') || ']')::JSON", [texts])
            }
            ("json_object", [keys, values]) if matches!(keys.data_type, Type::Array(_)) => {
                let texts = self.each_element(values.clone(), |own, value| own.json_value_text(&value))?;
                self.apply("_json_object", vec![keys.clone(), texts])?
            }
            ("json_object", _) if arguments.len().is_multiple_of(2) => {
                let keys =
                    self.array(arguments.iter().step_by(2).cloned().collect(), Some(&Type::array_of(Type::String)))?;
                let texts = self.json_texts(arguments.iter().skip(1).step_by(2))?;
                self.apply("_json_object", vec![keys, texts])?
            }
            ("json_remove", [first, paths @ ..]) => {
                let remove = |json, path: &Expr| self.json_edit(json, name, path, Expr::text("null"), option(&[]).1);
                paths.iter().try_fold(first.clone(), remove)?
            }
            ("json_set" | "json_array_append" | "json_array_insert", [_, _, _, ..]) => {
                let (arguments, option) = option(arguments);
                arguments[1..].chunks(2).try_fold(arguments[0].clone(), |json, pair| {
                    let value = self.json_value_text(&pair[1])?;
                    // Only an array of SQL's is taken apart.
                    let is_whole = name != "json_set" && !matches!(pair[1].data_type, Type::Array(_));
                    let option = if is_whole {
                        Expr::new(Type::Bool, Form::Literal(Literal::Bool(false)))
                    } else {
                        option.clone()
                    };
                    self.json_edit(json, name, &pair[0], value, option)
                })?
            }
            _ => return Ok(None),
        }))
    }

    fn json_edit(&mut self, json: Expr, edit: &str, path: &Expr, value: Expr, option: Expr) -> Result<Expr> {
        self.apply("_json_edit", vec![json, Expr::text(edit), path.clone(), value, option])
    }

    fn json_texts<'e>(&mut self, values: impl Iterator<Item = &'e Expr>) -> Result<Expr> {
        let texts = values.map(|value| self.json_value_text(value)).collect::<Result<_>>()?;
        self.array(texts, Some(&Type::array_of(Type::String)))
    }

    fn json_value_text(&mut self, value: &Expr) -> Result<Expr> {
        self.written(value.clone(), Notation::JsonValue)
    }

    pub(super) fn call_javascript(&mut self, routine: &Routine, source: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let Some(result) = &routine.returns else { return self.invalid("a JavaScript function needs RETURNS") };
        let function = runtime::JavaScript {
            parameters: routine.parameters.iter().map(|parameter| parameter.name.clone()).collect(),
            argument_kinds: arguments.iter().map(|argument| kind(&argument.data_type)).collect(),
            result_kind: kind(result),
            body: source.to_owned(),
        };
        let texts =
            arguments.into_iter().map(|argument| self.written(argument, Notation::Json)).collect::<Result<_>>()?;
        let texts = self.array(texts, Some(&Type::array_of(Type::String)))?;
        let call = self.with_failures("RUN('javascript', $1, '[' || array_to_string($2, ',') || ']')::JSON");
        let value = Expr::template(Type::Json, call, [Expr::text(&serde_json::json!(function).to_string()), texts]);
        self.value_of_json(value, result)
    }

    /// JavaScript's result has each scalar as the text that a cast takes, and each struct as an array.
    fn value_of_json(&mut self, json: Expr, data_type: &Type) -> Result<Expr> {
        match data_type {
            Type::Array(element) => {
                let items = self.apply("_items", vec![json])?;
                self.each_element(items, |own, item| own.value_of_json(item, element))
            }
            Type::Struct(fields) => self.sharing(json, |own, json| {
                let mut values = Vec::new();
                for (field, place) in fields.iter().zip(0..) {
                    let item = own.apply("[]", vec![json.clone(), Expr::integer(place)])?;
                    values.push(own.value_of_json(item, &field.data_type)?);
                }
                let row = Expr::new(data_type.clone(), Form::Struct(values));
                Ok(Expr::template(data_type.clone(), "CASE WHEN $1::VARCHAR <> 'null' THEN $2 END", [json, row]))
            }),
            _ => {
                let text = self.apply("_scalar", vec![json])?;
                match data_type {
                    Type::Json => self.apply("_parsed_json", vec![text]),
                    Type::Bytes => self.apply("from_base64", vec![text]),
                    _ => self.cast(text, data_type),
                }
            }
        }
    }
}

/// A type's name, an array of one kind, or an object of them.
fn kind(data_type: &Type) -> serde_json::Value {
    match data_type {
        Type::Array(element) => serde_json::json!([kind(element)]),
        Type::Struct(fields) => {
            fields.iter().map(|field| (field.name.clone().unwrap_or_default(), kind(&field.data_type))).collect()
        }
        scalar => scalar.to_string().into(),
    }
}
