//! Rewrites a template so that it renders with no partition and no state.
//!
//! What depends on them prints as a placeholder, and each branch that depends on them can be
//! forced. Rendering once per branch shows every table that the model can read.

use std::collections::BTreeSet;

use gotmpl::parse::{BranchNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, TextNode};
use regex::Regex;

use super::tree::{call, pipe};
use crate::sql::{ANY_PLACEHOLDER, PLACEHOLDER};

/// Takes the printed form of a pipeline and its known values. Gives a placeholder.
pub const SYMBOL_FUNCTION: &str = "downriverSymbol";
/// Takes a branch's number and its condition's placeholder. Gives whether it is forced.
pub const BRANCH_FUNCTION: &str = "downriverBranch";

pub fn placeholder(name: &str) -> String {
    format!("{PLACEHOLDER}{name}__")
}

/// Matches the names that `text` can become.
pub fn matcher(text: &str) -> Option<Regex> {
    let pieces: Vec<String> = ANY_PLACEHOLDER.split(text).map(regex::escape).collect();
    // A name that is all placeholder would match every model, its own readers too.
    pieces.iter().any(|piece| !piece.is_empty()).then(|| Regex::new(&format!("^{}$", pieces.join(".*"))).ok())?
}

/// A glob for the paths that `text` can become, unless they could be anywhere.
pub fn as_glob(text: &str) -> Option<String> {
    let pieces: Vec<&str> = ANY_PLACEHOLDER.split(text).collect();
    let [first, .., last] = pieces.as_slice() else { return Some(text.to_owned()) };
    match first.rsplit_once('/') {
        // A value may hold slashes.
        Some((folder, _)) => Some(match last.rsplit_once('/') {
            Some((_, name)) => format!("{folder}/**/{name}"),
            None => format!("{folder}/**/*{}", last.trim_start_matches('*')),
        }),
        None => (!first.is_empty()).then(|| pieces.join("*")),
    }
}

#[derive(Default)]
pub struct Rewrite {
    unknown_variables: BTreeSet<String>,
    /// For each branch on an unknown value, the branches to force so that its body renders.
    pub branches: Vec<BTreeSet<i64>>,
}

#[derive(Clone, Default)]
struct Place {
    dot_is_unknown: bool,
    dot_is_root: bool,
    forced: BTreeSet<i64>,
}

impl Rewrite {
    pub fn apply(&mut self, list: &mut ListNode) {
        self.list(list, &Place { dot_is_root: true, ..Place::default() });
    }

    fn list(&mut self, list: &mut ListNode, place: &Place) {
        for node in &mut list.nodes {
            self.node(node, place);
        }
    }

    fn node(&mut self, node: &mut Node, place: &Place) {
        let rebinds_dot = !matches!(node, Node::If(_));
        match node {
            Node::Action(action) if self.is_unknown(&action.pipe, place) => {
                action.pipe.commands = vec![self.symbol(&action.pipe, place)];
                self.unknown_variables.extend(action.pipe.decl.iter().map(ToString::to_string));
            }
            Node::If(branch) | Node::With(branch) | Node::Range(branch) if self.is_unknown(&branch.pipe, place) => {
                *node = Node::If(self.forcible(branch.clone(), rebinds_dot, place));
            }
            Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                let inside = if rebinds_dot {
                    Place { forced: place.forced.clone(), ..Place::default() }
                } else {
                    place.clone()
                };
                self.list(&mut branch.body, &inside);
                branch.else_body.iter_mut().for_each(|body| self.list(body, place));
            }
            Node::Break(position) | Node::Continue(position) if place.dot_is_unknown => {
                *node = Node::Text(TextNode { pos: *position, text: "".into() });
            }
            Node::List(inner) => self.list(inner, place),
            _ => {}
        }
    }

    fn forcible(&mut self, mut branch: BranchNode, rebinds_dot: bool, place: &Place) -> BranchNode {
        let number = self.branches.len() as i64;
        let position = branch.pos;
        let mut inside = place.clone();
        inside.forced.insert(number);
        inside.dot_is_unknown |= rebinds_dot;
        self.branches.push(inside.forced.clone());
        let condition = pipe(position, vec![self.symbol(&branch.pipe, place)]);
        self.unknown_variables.extend(branch.pipe.decl.iter().map(ToString::to_string));
        let arguments = vec![Expr::Number(position, Number::Int(number)), Expr::Pipe(position, condition)];
        branch.pipe = pipe(position, vec![call(position, BRANCH_FUNCTION, arguments)]);
        self.list(&mut branch.body, &inside);
        branch.else_body.iter_mut().for_each(|body| self.list(body, place));
        branch
    }

    fn is_unknown(&self, pipe: &PipeNode, place: &Place) -> bool {
        pipe.commands.iter().flat_map(|command| &command.args).any(|argument| self.reads_unknown(argument, place))
    }

    fn reads_unknown(&self, expression: &Expr, place: &Place) -> bool {
        let from_root = |path: &[gotmpl::parse::SmolStr]| match path {
            [state, flag] if state == "state" && flag == "incremental" => false,
            [first, ..] => ["partition", "split", "state", "args"].contains(&first.as_str()),
            [] => true,
        };
        match expression {
            Expr::Dot(_) => place.dot_is_unknown || place.dot_is_root,
            Expr::Field(_, path) => place.dot_is_unknown || (place.dot_is_root && from_root(path)),
            Expr::Variable(_, name, path) if name == "$" => from_root(path),
            Expr::Variable(_, name, _) => self.unknown_variables.contains(name.as_str()),
            Expr::Pipe(_, inner) => self.is_unknown(inner, place),
            Expr::Chain(_, inner, _) => self.reads_unknown(inner, place),
            _ => false,
        }
    }

    /// A call that stands for `unknown`. Its known parts are still evaluated, so that a variable
    /// which the pipeline uses counts towards the model's logic.
    fn symbol(&self, unknown: &PipeNode, place: &Place) -> CommandNode {
        let position = unknown.pos;
        let word = |text: String| Expr::String(position, text.into());
        let is_known =
            |command: &&CommandNode| !command.args.iter().any(|argument| self.reads_unknown(argument, place));
        let known: Vec<CommandNode> = unknown.commands.iter().take_while(is_known).cloned().collect();
        let rest = unknown.commands[known.len()..].iter().flat_map(|command| &command.args);
        let mut arguments = Vec::from_iter((!known.is_empty()).then(|| Expr::Pipe(position, pipe(position, known))));
        arguments.extend(rest.map(|argument| match argument {
            Expr::Identifier(_, name) => word(name.to_string()),
            known if !self.reads_unknown(known, place) => known.clone(),
            Expr::Field(_, path) => word(path.join("_").replace("split_", "partition_")),
            Expr::Variable(_, name, path) => word(format!("{name}.{}", path.join("."))),
            Expr::Pipe(_, inner) => Expr::Pipe(position, pipe(position, vec![self.symbol(inner, place)])),
            Expr::Chain(_, inner, path) => {
                let parts = vec![CommandNode { pos: position, args: vec![(**inner).clone(), word(path.join("."))] }];
                Expr::Pipe(position, pipe(position, vec![self.symbol(&pipe(position, parts), place)]))
            }
            _ => word(".".to_owned()),
        }));
        call(position, SYMBOL_FUNCTION, arguments)
    }
}
