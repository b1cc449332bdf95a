//! All that an accumulating model needs to go on loading after its file has changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::model;
use super::project::Context;
use super::resource::Resource;
use crate::compile::yaml::File;
use crate::graph::Node;

#[derive(Serialize, Deserialize)]
pub struct Recipe {
    file: String,
    /// As YAML, with templates not yet rendered.
    properties: String,
    is_source: bool,
    /// Those that it names, less secrets.
    variables: BTreeMap<String, String>,
}

impl Recipe {
    pub fn of(context: &Context, resource: &Resource, is_source: bool) -> Option<serde_json::Value> {
        let properties = serde_yaml::to_string(&resource.properties).ok()?;
        let lowercase = properties.to_lowercase();
        let named = context.variables.public().filter(|(name, _)| lowercase.contains(&name.to_lowercase()));
        let variables = named.map(|(name, value)| (name.clone(), value.clone())).collect();
        let properties = crate::secrets::redact_credentials(&properties);
        serde_json::to_value(Self { file: resource.main_file().path.clone(), properties, is_source, variables }).ok()
    }

    pub fn compile(self, context: &Context) -> Option<Node> {
        let mut context = context.clone();
        context.variables.values.extend(self.variables);
        let file = File::new(&self.file, &self.properties.into());
        let resource = Resource { properties: file.parse().ok()?, files: vec![file] };
        model::node(&context, &resource, self.is_source, &mut Vec::new()).ok()
    }
}
