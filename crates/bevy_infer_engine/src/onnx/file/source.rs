//! A model's graphs and functions, with weights decoded and nodes in an order that can be run.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{
    proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto},
    weights::{External, Weight},
};
use crate::{Error, Result, error::ensure};

/// Attributes are found by searching, so there must be few.
const MAX_ATTRIBUTES: usize = 256;

/// The main graph, a subgraph or the body of a function.
pub(crate) struct Body {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub weights: HashMap<String, Weight>,
    /// Each comes after the nodes whose results it reads.
    pub nodes: Vec<SourceNode>,
    /// Names that it reads but does not define.
    pub captures: BTreeSet<String>,
}

pub(crate) struct SourceNode {
    /// Its name and operator, for messages.
    pub label: String,
    /// With the domain in front, unless that is the standard one.
    pub operator: String,
    /// An empty name marks an input or output that is left out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, Attribute)>,
}

pub(crate) enum Attribute {
    Float(f32),
    Int(i64),
    Text(String),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
    Tensor(Weight),
    Body(Box<Body>),
    /// Stands for an attribute of the call to the enclosing function.
    Reference(String),
    Other,
}

/// An operator that the model itself defines.
pub(crate) struct Function {
    pub body: Body,
    pub defaults: Vec<(String, Attribute)>,
    pub opset: Option<i64>,
}

impl Body {
    pub fn read(graph: GraphProto, externals: &mut Vec<External>) -> Result<Self> {
        let mut weights = HashMap::new();
        for tensor in graph.initializer {
            weights.insert(tensor.name.clone(), Weight::read(tensor, externals)?);
        }
        for sparse in graph.sparse_initializer {
            let name = sparse.values.as_ref().map(|values| values.name.clone());
            weights.insert(name.unwrap_or_default(), Weight::read_sparse(sparse)?);
        }
        // Older files list their weights among the inputs.
        let inputs = graph.input.into_iter().map(|input| input.name);
        let inputs = inputs.filter(|name| !weights.contains_key(name)).collect();
        let outputs = graph.output.into_iter().map(|output| output.name).collect();
        Self::new(inputs, outputs, weights, graph.node, externals)
    }

    pub fn of_one_node(operator: &str, inputs: Vec<String>, outputs: Vec<String>) -> Result<Self> {
        if let Some(name) = inputs.iter().find(|name| outputs.contains(name)) {
            return Err(Error::Invalid(format!("`{name}` names both an input and an output")));
        }
        let (input, output) = (inputs.clone(), outputs.clone());
        let node = NodeProto { op_type: operator.into(), input, output, ..Default::default() };
        let mut body = Self::new(inputs, outputs, HashMap::new(), vec![node], &mut Vec::new())?;
        // The node is the whole model, so naming it would tell nobody where an error is.
        body.nodes[0].label.clear();
        Ok(body)
    }

    fn new(
        inputs: Vec<String>,
        outputs: Vec<String>,
        weights: HashMap<String, Weight>,
        nodes: Vec<NodeProto>,
        externals: &mut Vec<External>,
    ) -> Result<Self> {
        let nodes = nodes.into_iter().map(|node| SourceNode::read(node, externals));
        let nodes = sorted(nodes.collect::<Result<_>>()?)?;
        let mut defined = HashSet::new();
        let results = nodes.iter().flat_map(|node| &node.outputs).filter(|name| !name.is_empty());
        for name in inputs.iter().chain(weights.keys()).chain(results) {
            ensure!(defined.insert(name), "`{name}` is defined twice");
        }
        let read = nodes.iter().flat_map(SourceNode::reads).chain(&outputs);
        let captures = read.filter(|name| !defined.contains(name)).cloned().collect();
        Ok(Self { inputs, outputs, weights, nodes, captures })
    }

    /// The work of lowering the body once, in nodes. One with many or long names counts as several.
    pub fn weight_in_nodes(&self) -> usize {
        const NAMES_PER_NODE: usize = 8;
        const BYTES_PER_NAME: usize = 256;
        let of_nodes = self.nodes.iter().flat_map(|node| {
            let attributes = node.attributes.iter().map(|(name, _)| name);
            node.reads().chain(&node.outputs).chain(attributes).chain([&node.operator])
        });
        let names = of_nodes.chain(&self.inputs).chain(&self.outputs);
        let names: usize = names.map(|name| 1 + name.len() / BYTES_PER_NAME).sum();
        1 + self.nodes.len().max(names / NAMES_PER_NODE)
    }

    /// The nodes that `outputs` depend on, in order.
    pub fn nodes_for<'a>(&'a self, outputs: &[&'a str]) -> Vec<&'a SourceNode> {
        let mut wanted: HashSet<&str> = outputs.iter().copied().collect();
        let mut needed = Vec::new();
        for node in self.nodes.iter().rev() {
            if node.outputs.iter().any(|name| wanted.contains(name.as_str())) {
                wanted.extend(node.reads().map(String::as_str));
                needed.push(node);
            }
        }
        needed.reverse();
        needed
    }
}

impl SourceNode {
    fn read(node: NodeProto, externals: &mut Vec<External>) -> Result<Self> {
        let operator = operator_name(&node.domain, &node.op_type, &node.overload);
        let name = [&node.name].into_iter().chain(&node.output).find(|name| !name.is_empty());
        // Labels are copied for each primitive, and printed, so they must be short and plain.
        let label = format!("{:.200} ({operator:.100})", name.map_or("", String::as_str));
        let label = label.replace(char::is_control, " ");
        let attributes =
            read_attributes(node.attribute, externals).map_err(|e| e.within(&label))?;
        Ok(Self { label, operator, inputs: node.input, outputs: node.output, attributes })
    }

    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.attributes.iter().filter_map(|(_, attribute)| match attribute {
            Attribute::Body(body) => Some(&**body),
            _ => None,
        })
    }

    /// Every name that the node reads, also from within its subgraphs.
    fn reads(&self) -> impl Iterator<Item = &String> {
        let captures = self.bodies().flat_map(|body| &body.captures);
        self.inputs.iter().filter(|name| !name.is_empty()).chain(captures)
    }
}

impl Attribute {
    /// How many numbers or characters there are to go through.
    pub fn elements(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Floats(list) => list.len(),
            Self::Ints(list) => list.len(),
            Self::Texts(list) => list.iter().map(|text| 1 + text.len()).sum(),
            _ => 0,
        }
    }
}

impl Function {
    /// The function, and the operator name that calls it.
    pub fn read(proto: FunctionProto, externals: &mut Vec<External>) -> Result<(String, Self)> {
        let function = Self {
            body: Body::new(proto.input, proto.output, HashMap::new(), proto.node, externals)?,
            defaults: read_attributes(proto.attribute_proto, externals)?,
            opset: standard_opset(&proto.opset_import),
        };
        Ok((operator_name(&proto.domain, &proto.name, &proto.overload), function))
    }
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

pub(crate) fn standard_opset(imports: &[OperatorSetIdProto]) -> Option<i64> {
    imports.iter().find(|import| is_standard(&import.domain)).map(|import| import.version)
}

fn operator_name(domain: &str, name: &str, overload: &str) -> String {
    let name = if is_standard(domain) { name.into() } else { format!("{domain}.{name}") };
    if overload.is_empty() { name } else { format!("{name}:{overload}") }
}

fn read_attributes(
    protos: Vec<AttributeProto>,
    externals: &mut Vec<External>,
) -> Result<Vec<(String, Attribute)>> {
    ensure!(protos.len() <= MAX_ATTRIBUTES, "it has more than {MAX_ATTRIBUTES} attributes");
    let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
    let mut attributes = Vec::new();
    for proto in protos {
        // The declared kind matters where the value is a default, which writers may leave out.
        let attribute = match (proto.r#type, proto.t, proto.sparse_tensor, proto.g) {
            _ if !proto.ref_attr_name.is_empty() => Attribute::Reference(proto.ref_attr_name),
            (_, Some(tensor), ..) => Attribute::Tensor(Weight::read(*tensor, externals)?),
            (_, _, Some(sparse), _) => Attribute::Tensor(Weight::read_sparse(*sparse)?),
            (.., Some(graph)) => Attribute::Body(Box::new(Body::read(*graph, externals)?)),
            (kind, ..) if kind == 6 || !proto.floats.is_empty() => Attribute::Floats(proto.floats),
            (kind, ..) if kind == 7 || !proto.ints.is_empty() => Attribute::Ints(proto.ints),
            (kind, ..) if kind == 8 || !proto.strings.is_empty() => {
                Attribute::Texts(proto.strings.iter().map(text).collect())
            }
            (kind @ 0..2, ..) if kind == 1 || proto.f.is_some() => {
                Attribute::Float(proto.f.unwrap_or(0.0))
            }
            (kind, ..) if kind == 3 || kind == 0 && proto.s.is_some() => {
                Attribute::Text(text(&proto.s.unwrap_or_default()))
            }
            (kind, ..) if kind == 2 || proto.i.is_some() => Attribute::Int(proto.i.unwrap_or(0)),
            _ => Attribute::Other,
        };
        attributes.push((proto.name, attribute));
    }
    Ok(attributes)
}

/// Orders nodes after those that they read. Some exporters do not, though the format asks it.
fn sorted(nodes: Vec<SourceNode>) -> Result<Vec<SourceNode>> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        producers.extend(node.outputs.iter().map(|name| (name, index)));
    }
    let mut readers = vec![Vec::new(); nodes.len()];
    let mut waits = vec![0usize; nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        for &producer in node.reads().filter_map(|name| producers.get(name)) {
            readers[producer].push(index);
            waits[index] += 1;
        }
    }

    let mut ready: BTreeSet<usize> = (0..nodes.len()).filter(|&index| waits[index] == 0).collect();
    let mut left: Vec<_> = nodes.into_iter().map(Some).collect();
    let mut order = Vec::with_capacity(left.len());
    while let Some(index) = ready.pop_first() {
        order.extend(left[index].take());
        for &reader in &readers[index] {
            waits[reader] -= 1;
            if waits[reader] == 0 {
                ready.insert(reader);
            }
        }
    }
    let stuck = left.iter().flatten().next().map(|node| &node.label);
    ensure!(stuck.is_none(), "{} depends on a cycle of nodes", stuck.map_or("", String::as_str));
    Ok(order)
}
