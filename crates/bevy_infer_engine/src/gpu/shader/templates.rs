//! The kernel templates. Each is WGSL with Jinja's loops and conditions, which do the unrolling
//! that WGSL has no hint for.

use std::sync::LazyLock;

use minijinja::{Environment, UndefinedBehavior};

use crate::{Error, Result};

const SOURCES: [(&str, &str); 13] = [
    ("frame", include_str!("frame.wgsl")),
    ("custom", include_str!("../kernels/custom.wgsl")),
    ("map", include_str!("../kernels/map.wgsl")),
    ("reduce", include_str!("../kernels/reduce.wgsl")),
    ("scan", include_str!("../kernels/scan.wgsl")),
    ("scatter", include_str!("../kernels/scatter.wgsl")),
    ("sort", include_str!("../kernels/sort.wgsl")),
    ("pack", include_str!("../kernels/product/pack.wgsl")),
    ("product", include_str!("../kernels/product/product.wgsl")),
    ("product_coordinates", include_str!("../kernels/product/coordinates.wgsl")),
    ("product_drain", include_str!("../kernels/product/drain.wgsl")),
    ("product_matrices", include_str!("../kernels/product/matrices.wgsl")),
    ("product_registers", include_str!("../kernels/product/registers.wgsl")),
];

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_trim_blocks(true);
    templates.set_lstrip_blocks(true);
    templates.set_keep_trailing_newline(true);
    for (name, source) in SOURCES {
        templates.add_template(name, source).expect("built-in templates parse");
    }
    templates
});

pub fn render(name: &str, context: minijinja::Value) -> Result<String> {
    let rendered = TEMPLATES.get_template(name).and_then(|template| template.render(context));
    rendered.map_err(|error| Error::Device(format!("kernel template `{name}`: {error:#}")))
}
