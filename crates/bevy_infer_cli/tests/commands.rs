//! The command, as a user runs it.

use std::{fs, path::Path, process::Command};

use bevy_infer_engine::onnx::proto::{
    Dimension, GraphProto, Message, ModelProto, NodeProto, OperatorSetIdProto, TensorProto,
    TensorShapeProto, TensorTypeProto, TypeProto, ValueInfoProto,
};
use npyz::WriterBuilder;
use tempfile::TempDir;

const F32: i32 = 1;
const F64: i32 = 11;

/// A folder that the command runs in.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Checks the exit status, and that each of `phrases` is printed.
    #[track_caller]
    fn expect(&self, arguments: &str, status: i32, phrases: &[&str]) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bevy-infer"));
        let output = command.args(arguments.split(' ')).current_dir(&self.0).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{text}");
        for phrase in phrases {
            assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
        }
    }

    fn read_npy(&self, name: impl AsRef<Path>) -> (Vec<u64>, Vec<f32>) {
        let file = npyz::NpyFile::new(fs::File::open(self.0.path().join(name)).unwrap()).unwrap();
        (file.shape().to_vec(), file.into_vec().unwrap())
    }

    fn write_case(&self, name: &str, model: Vec<u8>, input: &[f32], output: &[f32]) {
        self.write(&format!("{name}/model.onnx"), model);
        for (file, data) in [("input_0", input), ("output_0", output)] {
            let (dims, float_data) = (vec![data.len() as i64], data.to_vec());
            let tensor = TensorProto { dims, data_type: F32, float_data, ..Default::default() };
            self.write(&format!("{name}/test_data_set_0/{file}.pb"), tensor.encode_to_vec());
        }
    }
}

/// A model that applies `operators` in turn to its input `v0`. An extent of -1 is free.
fn chain(elem_type: i32, shape: &[i64], operators: &[&str]) -> Vec<u8> {
    let node = |(i, operator): (usize, &&str)| NodeProto {
        input: vec![format!("v{i}")],
        output: vec![format!("v{}", i + 1)],
        op_type: operator.to_string(),
        ..Default::default()
    };
    let dim =
        shape.iter().map(|&n| Dimension { dim_value: Some(n), ..Default::default() }).collect();
    let tensor_type = Some(TensorTypeProto { elem_type, shape: Some(TensorShapeProto { dim }) });
    let graph = GraphProto {
        node: operators.iter().enumerate().map(node).collect(),
        input: vec![ValueInfoProto { name: "v0".into(), r#type: Some(TypeProto { tensor_type }) }],
        output: vec![ValueInfoProto { name: format!("v{}", operators.len()), r#type: None }],
        ..Default::default()
    };
    let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: 21 }];
    ModelProto { graph: Some(graph), opset_import, ..Default::default() }.encode_to_vec()
}

fn npy(shape: &[u64], order: npyz::Order, data: &[f32]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let options = npyz::WriteOptions::<f32>::new().default_dtype().shape(shape).order(order);
    let mut writer = options.writer(&mut bytes).begin_nd().unwrap();
    writer.extend(data.iter().copied()).unwrap();
    writer.finish().unwrap();
    bytes
}

#[test]
fn run_reads_npy_in_either_order_on_either_device() {
    let folder = Folder::new();
    folder.write("m.onnx", chain(F32, &[2, -1], &["Neg"]));
    folder.write("c.npy", npy(&[2, 3], npyz::Order::C, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
    folder.write("f.npy", npy(&[2, 3], npyz::Order::Fortran, &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0]));
    for (file, device) in [("c", "cpu"), ("f", "gpu")] {
        folder.expect(
            &format!("run m.onnx --input v0={file}.npy --out {file} --device {device}"),
            0,
            &["f32[2, 3]"],
        );
        let expected = (vec![2, 3], vec![-1.0, -2.0, -3.0, -4.0, -5.0, -6.0]);
        assert_eq!(folder.read_npy(format!("{file}/0.npy")), expected);
    }
}

#[test]
fn run_writes_a_picture_that_passes_through_unchanged() {
    let folder = Folder::new();
    let pixels = image::RgbImage::from_fn(7, 5, |x, y| [x as u8 * 40, y as u8 * 60, 128].into());
    pixels.save(folder.0.path().join("in.png")).unwrap();
    for declared in [[1, 3, -1, -1], [1, -1, -1, 3]] {
        folder.write("m.onnx", chain(F32, &declared, &["Relu"]));
        folder.expect("run m.onnx --input v0=in.png --out out --device cpu", 0, &["0.png"]);
        assert_eq!(image::open(folder.0.path().join("out/0.png")).unwrap().into_rgb8(), pixels);
    }
}

#[test]
fn run_turns_a_photo_upright() {
    let folder = Folder::new();
    // EXIF with one entry: orientation 6, a quarter turn clockwise.
    let exif = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let mut file = Vec::new();
    let mut encoder = image::codecs::jpeg::JpegEncoder::new(&mut file);
    image::ImageEncoder::set_exif_metadata(&mut encoder, exif.to_vec()).unwrap();
    encoder.encode_image(&image::RgbImage::new(16, 8)).unwrap();
    folder.write("in.jpg", file);
    folder.write("m.onnx", chain(F32, &[1, 3, -1, -1], &["Relu"]));
    folder.expect("run m.onnx --input v0=in.jpg --out out --device cpu", 0, &["f32[1, 3, 16, 8]"]);
}

#[test]
fn run_lays_an_image_out_as_the_model_declares() {
    let folder = Folder::new();
    let pixels = image::RgbImage::from_raw(2, 1, vec![255, 0, 0, 255, 255, 0]).unwrap();
    pixels.save(folder.0.path().join("in.png")).unwrap();
    for (declared, shape, data) in [
        ([1, 3, -1, -1], [1, 3, 1, 2], [1.0, 1.0, 0.0, 1.0, 0.0, 0.0]),
        ([1, -1, -1, 3], [1, 1, 2, 3], [1.0, 0.0, 0.0, 1.0, 1.0, 0.0]),
    ] {
        folder.write("m.onnx", chain(F32, &declared, &["Identity"]));
        folder.expect("run m.onnx --input v0=in.png --out . --device cpu", 0, &[]);
        assert_eq!(folder.read_npy("0.npy"), (shape.into(), data.into()));
    }
}

#[test]
fn run_explains_bad_input() {
    let folder = Folder::new();
    folder.write("m.onnx", chain(F32, &[2], &["Neg"]));
    folder.write("three.npy", npy(&[3], npyz::Order::C, &[0.0; 3]));
    folder.write("page.onnx", "<html>");
    let expect = |arguments, phrase| {
        folder.expect(&format!("run {arguments} --out o --device cpu"), 1, &[phrase])
    };
    expect("m.onnx", "pass `--input v0=FILE`");
    expect("m.onnx --input x=three.npy", "no input `x`");
    expect("m.onnx --input v0=three.npy", "takes `v0` f32[2], but got f32[3]");
    expect("--input v0=three.npy m.onnx", "takes `v0` f32[2], but got f32[3]");
    folder.expect("bench m.onnx --input v0=three.npy --shape v0=2", 1, &["leave out `--shape`"]);
    expect("m.onnx --input v0=absent.npy", "cannot read absent.npy");
    expect("absent.onnx", "cannot read absent.onnx");
    expect("page.onnx", "web page");
    expect("m.onnx --limit file_bytes=9", "`Limits::file_bytes` allows 9");
    expect("m.onnx --limit knots=9", "unknown field `knots`");
    assert!(!folder.0.path().join("o").exists());
}

#[test]
fn check_tells_passed_failed_and_skipped_apart() {
    let folder = Folder::new();
    let model = |operator| chain(F32, &[2], &[operator]);
    folder.write_case("good/right", model("Neg"), &[1.0, 2.0], &[-1.0, -2.0]);
    folder.write_case("good/random", model("RandomNormalLike"), &[1.0, 2.0], &[99.0, 99.0]);
    folder.write_case("good/unknown", model("Blur"), &[1.0, 2.0], &[1.0, 2.0]);
    folder.write_case("bad/wrong", model("Neg"), &[1.0, 2.0], &[-1.0, -2.01]);
    folder.write_case("bad/damaged", b"\xff".into(), &[], &[]);

    folder.expect(
        "check good",
        0,
        &["Blur", "2 ran wholly on the GPU\n2 passed, 0 failed, 1 skipped\n"],
    );
    folder.expect("check good --strict --device cpu", 1, &["0 ran wholly"]);
    folder.expect("check bad --device cpu", 1, &["first at 1", "0 passed, 2 failed, 0 skipped"]);
    folder.write("bad/wrong/check.json", r#"{"relative_l2": 0.01}"#);
    folder.expect("check bad/wrong --device cpu", 0, &["1 passed"]);
    folder.expect("check bad/wrong/test_data_set_0", 1, &["no model.onnx"]);
}

#[test]
fn inspect_shows_the_plan_or_all_that_stands_in_its_way() {
    let folder = Folder::new();
    folder.write("m.onnx", chain(F32, &[-1, -1], &["Neg", "Relu"]));
    folder.expect("inspect m.onnx", 0, &["`v0` f32[?, ?]", "1 Relu", "--shape v0="]);
    folder.expect("inspect m.onnx --shape v0=3x5", 0, &["`v2` f32[3, 5]", "1 dispatches"]);

    folder.write("m.onnx", chain(F32, &[999], &["ReduceSum", "ArgMax"]));
    folder.expect("inspect m.onnx --dot m.dot", 0, &[]);
    assert!(fs::read_to_string(folder.0.path().join("m.dot")).unwrap().contains("0 -> 1;"));

    folder.write("m.onnx", chain(F32, &[2], &["Blur", "Neg", "Sharpen"]));
    folder.expect("inspect m.onnx", 1, &["Blur, Sharpen"]);
    folder.write("m.onnx", chain(F32, &[2], &["Neg", "NonZero"]));
    folder.expect("inspect m.onnx", 0, &["on the CPU\n  v2 (NonZero)"]);
    folder.write("m.onnx", chain(F64, &[2], &["Neg"]));
    folder.expect("inspect m.onnx", 0, &["no f64"]);
}

#[test]
fn compare_names_the_first_node_that_departs() {
    let folder = Folder::new();
    folder.write("m.onnx", chain(F32, &[999], &["Neg", "Abs", "Exp", "Sin", "Neg"]));
    folder.expect("compare m.onnx", 0, &["agrees with the CPU"]);
    // With no tolerance, the rounding of a large exponential is a departure.
    folder.write(
        "x.npy",
        npy(&[999], npyz::Order::C, &(0..999).map(|i| i as f32 / 50.0).collect::<Vec<_>>()),
    );
    folder.expect(
        "compare m.onnx --input v0=x.npy --tolerance 0",
        1,
        &["first departs at v3 (Exp)"],
    );
}
