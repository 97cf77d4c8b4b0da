from tests.support.bench import bench


def test_every_transfer_runs_beside_its_peer(tmp_path):
    report = bench("transfer", "--tiny", "--layers", "1", "--repeats", "1", folder=tmp_path)
    assert [target["name"] for target in report["targets"]] == [
        "Hub download, beside the Hub's client",
        "OCI publish, beside oras",
        "OCI pull, beside oras",
        "S3 download, beside rclone",
        "S3 publish, beside rclone",
        "S3 pull, beside rclone",
    ]
    for peer, target in zip(report["results"][1::2], report["targets"], strict=True):
        assert peer["name"] == target["name"].replace("beside ", "")
        assert peer["oursOverThis"] == target["measured"]
