//! Files that are unusual, damaged or hostile.

use std::{collections::HashMap, fs};

use bevy_infer_engine::{
    Argument, DType, Dim, Limits, Model, Tensor, TensorType,
    onnx::proto::{
        Dimension, SparseTensorProto, StringStringEntryProto, TensorProto, TensorShapeProto,
    },
};

use super::support::{Net, assert_close, assert_refused, counting, list, tensor, tensor_proto};

fn adding() -> Net {
    Net::new("y").input("x", counting(&[2])).weight("w", list(&[10.0f32, 20.0])).node("y = Add x w")
}

fn with_weight(edit: impl FnOnce(&mut TensorProto)) -> Net {
    let mut net = adding();
    edit(&mut net.graph().initializer[0]);
    net
}

fn with_external_weight(location: &str, offset: &str) -> Net {
    with_weight(|weight| {
        let entry = |(key, value): (&str, &str)| StringStringEntryProto {
            key: key.into(),
            value: value.into(),
        };
        weight.external_data = [("location", location), ("offset", offset)].map(entry).into();
        (weight.data_location, weight.raw_data) = (1, Default::default());
    })
}

#[test]
fn bad_downloads_are_named() {
    let load = |bytes: &[u8]| Model::from_bytes(bytes.to_vec());
    assert_refused(load(b""), "the file is empty");
    assert_refused(load(b"\n<!DOCTYPE html><html>"), "web page");
    assert_refused(
        load(b"version https://git-lfs.github.com/spec/v1\noid sha256:00"),
        "git lfs pull",
    );
    assert_refused(load(b"\x3a\xff\xff\xff\xff\x7fa length that lies"), "cut off or damaged");
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let bytes = adding().bytes();
    for len in 0..bytes.len() {
        assert!(
            Model::from_bytes(bytes[..len].to_vec()).is_err(),
            "{len} of {} bytes",
            bytes.len()
        );
    }
}

#[test]
fn broken_graphs_are_named() {
    assert_refused(adding().node("a = Neg b").node("b = Neg a").model(), "cycle");
    assert_refused(adding().node("a = Neg ghost").model(), "`ghost` is used, but never defined");
    assert_refused(adding().node("y = Neg x").model(), "`y` is defined twice");
    assert_refused(Net::new("").model(), "no outputs");
    assert_refused(adding().opset(99).model(), "opset 99");
}

#[test]
fn weights_must_match_their_shape() {
    assert_refused(
        with_weight(|w| w.dims = vec![3]).model(),
        "tensor `w`: the stored data does not make a f32[3]",
    );
    assert_refused(with_weight(|w| w.dims = vec![-2]).model(), "-2 is no valid size");
    assert_refused(with_weight(|w| w.dims = vec![1 << 30; 3]).model(), "more than");
    assert_refused(with_weight(|w| w.data_type = 22).run(), "4-bit");
}

#[test]
fn nonsense_attributes_are_refused() {
    let pool = || Net::new("y").input("x", counting(&[1, 1, 4])).node("y = MaxPool x");
    assert_refused(pool().run(), "`kernel_shape` is missing");
    assert_refused(pool().with("kernel_shape", 2).run(), "of the wrong kind");
    assert_refused(
        pool().with("kernel_shape", [2]).with("strides", [0]).run(),
        "`strides` must be positive",
    );
    assert_refused(pool().with("kernel_shape", [5]).run(), "does not fit");
}

#[test]
fn nodes_may_come_in_any_order_and_outputs_be_constants() {
    let net = Net::new("z w").input("x", counting(&[2])).weight("w", list(&[7i64]));
    net.node("z = Neg y").node("y = Add x x").assert_gives(&[list(&[0.0f32, -2.0]), list(&[7i64])]);
}

#[test]
fn weights_may_be_sparse() {
    for indices in [list(&[3i64]), tensor(&[1, 2], &[1i64, 1])] {
        let mut net = Net::new("w");
        let [values, indices] = [list(&[5.0f32]), indices].map(|t| Some(tensor_proto("w", &t)));
        net.graph().sparse_initializer.push(SparseTensorProto {
            values,
            indices,
            dims: vec![2, 2],
        });
        net.assert_gives(&[tensor(&[2, 2], &[0.0f32, 0.0, 0.0, 5.0])]);
    }
}

#[test]
fn inputs_are_held_to_their_declaration() {
    let mut net = adding();
    let dim = vec![
        Dimension { dim_value: None, dim_param: "batch".into() },
        Dimension { dim_value: Some(2), ..Default::default() },
    ];
    let declared = net.graph().input[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap();
    declared.shape = Some(TensorShapeProto { dim });
    let model = net.model().unwrap();
    assert_eq!(model.inputs()[0].dims, Some(vec![Dim::Free("batch".into()), Dim::Fixed(2)]));
    let lower = |dtype, shape: &[usize]| {
        model.lower(&[Argument::Type(TensorType::new(dtype, shape))], None)
    };
    lower(DType::F32, &[9, 2]).unwrap();
    assert_refused(lower(DType::F32, &[9, 1]), "takes `x` f32[batch, 2], but got f32[9, 1]");
    assert_refused(lower(DType::U8, &[9, 2]), "but got u8");
    assert_refused(model.lower(&[], None), "takes 1 inputs");
}

#[test]
fn external_weights_are_found_beside_the_model() {
    let (folder, net) = (tempfile::tempdir().unwrap(), with_external_weight("./data/w.bin", "4"));
    let path = folder.path().join("model.onnx");
    fs::write(&path, net.bytes()).unwrap();
    assert_refused(Model::from_file(&path), "w.bin");
    fs::create_dir(folder.path().join("data")).unwrap();
    fs::write(folder.path().join("data/w.bin"), list(&[0.0f32, 3.0, 4.0]).bytes()).unwrap();
    assert_close(&net.run_as(&Model::from_file(&path).unwrap()).unwrap()[0], &list(&[3.0f32, 5.0]));
}

#[test]
fn external_weights_must_be_there_in_full() {
    let net = with_external_weight("w.bin", "0");
    assert_refused(net.run(), "have not been loaded");
    let files = || HashMap::from([("w.bin".to_string(), Tensor::scalar(1f32).bytes().to_vec())]);
    assert_refused(net.model().unwrap().with_external_files(files()), "cut off");
    let far = with_external_weight("w.bin", &u64::MAX.to_string());
    assert_refused(far.model().unwrap().with_external_files(files()), "cut off");
}

#[test]
fn external_weights_stay_within_the_model_s_folder() {
    for location in ["", "../w", "a/../../w", "/w", "..\\w", "C:w", "source://w", "w#label"] {
        assert_refused(
            with_external_weight(location, "0").model(),
            "no file within the model's folder",
        );
    }
}

#[cfg(unix)]
#[test]
fn a_link_out_of_the_model_s_folder_is_not_followed() {
    let root = tempfile::tempdir().unwrap();
    let (folder, private) = (root.path().join("mod"), root.path().join("private"));
    fs::create_dir(&folder).unwrap();
    fs::write(&private, [0; 8]).unwrap();
    std::os::unix::fs::symlink(private, folder.join("w.bin")).unwrap();
    fs::write(folder.join("model.onnx"), with_external_weight("w.bin", "0").bytes()).unwrap();
    assert_refused(Model::from_file(folder.join("model.onnx")), "outside the model's folder");
}

#[cfg(unix)]
#[test]
fn a_model_and_its_weights_may_both_be_links_into_a_store() {
    let (root, net) = (tempfile::tempdir().unwrap(), with_external_weight("w.bin", "0"));
    let [store, snapshot] = ["store", "snapshot"].map(|name| root.path().join(name));
    [&store, &snapshot].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
    for (name, blob, content) in [("model.onnx", "a1", net.bytes()), ("w.bin", "b2", vec![0; 999])]
    {
        fs::write(store.join(blob), content).unwrap();
        std::os::unix::fs::symlink(store.join(blob), snapshot.join(name)).unwrap();
    }
    let path = snapshot.join("model.onnx");
    assert_close(&net.run_as(&Model::from_file(&path).unwrap()).unwrap()[0], &counting(&[2]));

    let limits = Limits { file_bytes: 998, ..Limits::default() };
    assert_refused(Model::from_file_within(&path, limits), "`Limits::file_bytes`");
}
