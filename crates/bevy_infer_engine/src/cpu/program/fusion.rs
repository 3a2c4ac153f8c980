//! Finds the nodes that need no kernel of their own: reshapes, and those inside a chain.

use std::collections::HashMap;

use super::{conv::is_direct, steps::arguments};
use crate::{DType, Graph, Value, cpu::sources, graph::Op};

/// A longer chain's registers would not stay in the nearest cache.
const LONGEST_CHAIN: usize = 12;

pub(super) struct Fusion {
    /// For each value, the one whose memory holds it.
    pub homes: Vec<Value>,
    /// By the value that they give.
    pub groups: HashMap<Value, Group>,
}

/// Nodes of one length, of which only the last is read from outside.
#[derive(Default)]
pub(super) struct Group {
    pub product: Option<Value>,
    /// The element-wise nodes, in order.
    pub steps: Vec<Value>,
    /// What the kernel reads: the product's operands, and then those of the steps.
    pub sources: Vec<Value>,
}

impl Fusion {
    pub fn new(graph: &Graph) -> Self {
        let mut homes: Vec<Value> = graph.values().collect();
        for value in graph.values().filter(|&value| graph.node(value).op == Op::Reshape) {
            homes[value.0] = homes[graph.node(value).operands[0].0];
        }
        // For each value, the chain whose steps are all that read it, if there is one.
        let mut readers: Vec<Option<Option<Value>>> = vec![None; homes.len()];
        graph.outputs().iter().for_each(|port| readers[homes[port.value.0].0] = Some(None));
        let mut groups: HashMap<Value, Group> = HashMap::new();
        for value in graph.values().rev() {
            let Some(reader) = readers[value.0] else { continue };
            let (node, arguments) = (graph.node(value), arguments(graph, value));
            let is_product = match node.op {
                Op::MatMul => node.ty.dtype == DType::F32,
                Op::Conv(_) => is_direct(graph, &node.operands),
                _ => false,
            };
            let takes_it = |last: &Value| {
                let Group { product, steps, .. } = &groups[last];
                let has_room =
                    if is_product { product.is_none() } else { steps.len() < LONGEST_CHAIN };
                has_room && graph.ty(*last).len() == node.ty.len()
            };
            let last = reader.filter(takes_it).unwrap_or(value);
            if is_product {
                groups.entry(last).or_default().product = Some(value);
            } else if arguments.is_some() {
                groups.entry(last).or_default().steps.insert(0, value);
            }
            let chain = arguments.is_some().then_some(last);
            for source in arguments.as_deref().unwrap_or(sources(graph, value)) {
                let reader = &mut readers[homes[source.0].0];
                *reader = Some(chain.filter(|_| reader.is_none_or(|other| other == chain)));
            }
        }
        for Group { product, steps, sources } in groups.values_mut() {
            sources.extend(product.iter().flat_map(|&product| &graph.node(product).operands));
            for argument in steps.iter().filter_map(|&step| arguments(graph, step)).flatten() {
                let home = homes[argument.0];
                if *product != Some(home) && !steps.contains(&home) && !sources.contains(&argument)
                {
                    sources.push(argument);
                }
            }
        }
        Self { homes, groups }
    }

    /// The values whose tensors the kernel of `value` reads.
    pub fn sources<'a>(&'a self, graph: &'a Graph, value: Value) -> &'a [Value] {
        self.groups.get(&value).map_or_else(|| sources(graph, value), |group| &group.sources)
    }
}
