"""The files in kubernetes/, against their makers' schemas."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from kubeflow_trainer_api import models
from kubernetes_validate import utils

from support.commands import CHECKOUT
from support.pods import MANIFESTS, documents

CUSTOM = {
    "JobSet": models.JobsetV1alpha2JobSet,
    "TrainingRuntime": models.TrainerV1alpha1TrainingRuntime,
    "TrainJob": models.TrainerV1alpha1TrainJob,
}
OLDEST_KUBERNETES = "1.33"


def is_valid(document):
    if model := CUSTOM.get(document["kind"]):
        # A model drops the fields that it does not know.
        return model.from_dict(document).to_dict() == document
    try:
        utils.validate(document, OLDEST_KUBERNETES, strict=True)
    except utils.ValidationError:
        return False
    return True


@pytest.mark.parametrize("manifest", MANIFESTS)
def test_a_manifest_fits_its_schema_and_a_misspelt_field_does_not(manifest):
    for document in documents(manifest):
        assert is_valid(document), document["kind"]
        text = yaml.safe_dump(document)
        field = next(each for each in ("mountPath", "numNodes", "clusterIP", "accessModes") if each in text)
        assert not is_valid(yaml.safe_load(text.replace(field, field.lower())))


def test_the_containerfile_copies_all_that_the_package_needs():
    for line in (CHECKOUT / "kubernetes/Containerfile").read_text().splitlines():
        if line.startswith("COPY "):
            _, *sources, target = line.split()
            Path(f".{target}").mkdir(parents=True, exist_ok=True)
            for source in (CHECKOUT / each for each in sources):
                if source.is_dir():
                    shutil.copytree(source, f".{target}", dirs_exist_ok=True)
                else:
                    shutil.copy(source, f".{target}")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", "site", "./src"], check=True)
    assert {"cli", "backends", "core", "launchers", "results"} <= {
        each.name for each in Path("site/collbench").iterdir()
    }
