//! Walks and builds the syntax tree of a template.

use gotmpl::parse::{ActionNode, CommandNode, Expr, ListNode, Node, PipeNode, Pos};

pub fn for_each_action(list: &mut ListNode, edit: &mut impl FnMut(&mut ActionNode)) {
    for node in &mut list.nodes {
        match node {
            Node::Action(action) => edit(action),
            Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                for_each_action(&mut branch.body, edit);
                branch.else_body.iter_mut().for_each(|body| for_each_action(body, edit));
            }
            Node::List(inner) => for_each_action(inner, edit),
            _ => {}
        }
    }
}

pub fn pipe(position: Pos, commands: Vec<CommandNode>) -> PipeNode {
    PipeNode { pos: position, decl: Vec::new(), commands, is_assign: false }
}

pub fn call(position: Pos, function: &str, arguments: Vec<Expr>) -> CommandNode {
    CommandNode {
        pos: position,
        args: std::iter::once(Expr::Identifier(position, function.into())).chain(arguments).collect(),
    }
}
