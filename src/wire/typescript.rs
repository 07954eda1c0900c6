//! Generates the TypeScript that writes and reads what `Wire` reads and writes.

use std::collections::BTreeMap;

pub type Field = (&'static str, Shape);

pub enum Shape {
    Number,
    Index,
    Flag,
    Code(&'static str, Vec<&'static str>),
    Optional(Box<Shape>),
    List(Box<Shape>, usize),
    Record(&'static str, Vec<Field>),
    Messages(Vec<(&'static str, Vec<Field>)>),
}

/// One file. The code that it returns expects a Float64Array named `memory`.
#[derive(Default)]
pub struct Module {
    /// The enums and interfaces that have been named so far.
    declarations: BTreeMap<&'static str, String>,
}

impl Module {
    pub fn declarations(&self) -> String {
        self.declarations.values().cloned().collect()
    }

    /// A class with a method for each message.
    pub fn writer(&mut self, class: &str, messages: Shape) -> String {
        let mut code = format!("export class {class} {{\n  declare private readonly sink: Sink;\n\n");
        code += "  constructor(sink: Sink) {\n    this.sink = sink;\n  }\n";
        for (tag, (name, fields)) in variants(messages).iter().enumerate() {
            let mut numbers = vec![tag.to_string()];
            fields.iter().for_each(|(field, shape)| flatten(shape, &camel(field), false, &mut numbers));
            code += &format!("\n  {}({}): void {{\n", camel(name), self.parameters(fields));
            code += &format!(
                "    const offset = this.sink.reserve({});\n{}  }}\n",
                numbers.len(),
                stores("offset + ", 0, &numbers)
            );
        }
        code + "}\n\n"
    }

    /// An interface with a method for each message, and a function that hands one message to it.
    pub fn reader(&mut self, interface: &str, messages: Shape) -> String {
        let (mut methods, mut cases, mut lengths) = (String::new(), String::new(), Vec::new());
        for (tag, (name, fields)) in variants(messages).iter().enumerate() {
            let mut offset = 1;
            let arguments: Vec<_> = fields.iter().map(|(_, shape)| load(shape, "at + ", &mut offset)).collect();
            methods += &format!("  on{name}({}): void;\n", self.parameters(fields));
            cases += &format!("    case {tag}:\n      return handler.on{name}({});\n", arguments.join(", "));
            lengths.push(offset);
        }
        format!(
            "export interface {interface} {{\n{methods}}}\n\n\
             const LENGTHS = {lengths:?};\n\n\
             export function lengthAt(at: number): number {{\n  return LENGTHS[memory[at]! | 0]!;\n}}\n\n\
             export function handleAt(at: number, handler: {interface}): void {{\n  \
             switch (memory[at]! | 0) {{\n{cases}  }}\n}}\n\n"
        )
    }

    /// An object whose getters read the record that stands at `offset`.
    pub fn view(&mut self, name: &str, record: Shape, mut offset: usize) -> String {
        // V8 keeps an object literal that has getters as a dictionary.
        let mut code = format!("export const {name} = new (class {{\n");
        for (field, shape) in &fields(record) {
            let (type_name, value) = (self.type_of(shape), load(shape, "", &mut offset));
            code += &format!("  get {}(): {type_name} {{\n    return {value};\n  }}\n", camel(field));
        }
        code + "})();\n\n"
    }

    /// A function that writes the record at `offset`.
    pub fn setter(&mut self, name: &str, record: Shape, offset: usize) -> String {
        let (fields, mut numbers) = (fields(record), Vec::new());
        fields.iter().for_each(|(field, shape)| flatten(shape, &camel(field), false, &mut numbers));
        format!("export function {name}({}): void {{\n{}}}\n\n", self.parameters(&fields), stores("", offset, &numbers))
    }

    fn parameters(&mut self, fields: &[Field]) -> String {
        let each = fields.iter().map(|(field, shape)| format!("{}: {}", camel(field), self.type_of(shape)));
        each.collect::<Vec<_>>().join(", ")
    }

    fn type_of(&mut self, shape: &Shape) -> String {
        let (name, declaration) = match shape {
            Shape::Number | Shape::Index => return "number".into(),
            Shape::Flag => return "boolean".into(),
            Shape::Optional(inner) => return self.type_of(inner) + " | undefined",
            Shape::List(inner, _) => return format!("ReadonlyArray<{}>", self.type_of(inner)),
            Shape::Code(name, variants) => {
                (name, format!("export const enum {name} {{ {} }}\n\n", variants.join(", ")))
            }
            Shape::Record(name, fields) => {
                (name, format!("export interface {name} {{ {} }}\n\n", self.parameters(fields)))
            }
            Shape::Messages(_) => panic!("a message cannot be a field"),
        };
        self.declarations.insert(name, declaration);
        (*name).into()
    }
}

fn variants(shape: Shape) -> Vec<(&'static str, Vec<Field>)> {
    let Shape::Messages(variants) = shape else { panic!("expected messages") };
    variants
}

fn fields(shape: Shape) -> Vec<Field> {
    let Shape::Record(_, fields) = shape else { panic!("expected a record") };
    fields
}

/// Adds an expression for each number of the value at `path`.
fn flatten(shape: &Shape, path: &str, may_be_absent: bool, numbers: &mut Vec<String>) {
    match shape {
        Shape::Flag => numbers.push(format!("{path} ? 1 : 0")),
        Shape::Optional(inner) => {
            numbers.push(format!("{path} === undefined ? 0 : 1"));
            flatten(inner, path, true, numbers);
        }
        Shape::List(inner, length) => {
            let dot = if may_be_absent { "?." } else { "" };
            (0..*length).for_each(|index| flatten(inner, &format!("{path}{dot}[{index}]"), true, numbers));
        }
        Shape::Record(_, fields) => {
            let dot = if may_be_absent { "?." } else { "." };
            for (field, shape) in fields {
                flatten(shape, &format!("{path}{dot}{}", camel(field)), may_be_absent, numbers);
            }
        }
        _ => numbers.push(if may_be_absent { format!("{path} ?? 0") } else { path.into() }),
    }
}

fn stores(base: &str, offset: usize, numbers: &[String]) -> String {
    (offset..).zip(numbers).map(|(at, number)| format!("    memory[{base}{at}] = {number};\n")).collect()
}

/// An expression for the value at `offset`, which moves past it.
fn load(shape: &Shape, base: &str, offset: &mut usize) -> String {
    if let Shape::Record(_, fields) = shape {
        let each = fields.iter().map(|(field, shape)| format!("{}: {}", camel(field), load(shape, base, offset)));
        return format!("{{ {} }}", each.collect::<Vec<_>>().join(", "));
    }
    let number = format!("memory[{base}{offset}]!");
    *offset += 1;
    match shape {
        Shape::Flag => format!("{number} === 1"),
        Shape::Index | Shape::Code(..) => format!("{number} | 0"),
        Shape::Optional(inner) => format!("{number} === 1 ? {} : undefined", load(inner, base, offset)),
        _ => number,
    }
}

/// From `snake_case` or `PascalCase`.
fn camel(name: &str) -> String {
    let recased = |(index, word): (usize, &str)| {
        let (first, rest) = word.split_at(1);
        let first = if index == 0 { first.to_lowercase() } else { first.to_uppercase() };
        first + rest
    };
    name.split('_').enumerate().map(recased).collect()
}
