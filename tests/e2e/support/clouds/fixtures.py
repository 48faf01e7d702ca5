"""One mock of each cloud."""

import pytest

from support.clouds.az import Az
from support.clouds.ec2 import Ec2, Moto
from support.clouds.gcloud import Gcloud


@pytest.fixture(scope="module")
def moto():
    with Moto() as server:
        yield server


@pytest.fixture
def ec2(moto, tmp_path):
    with Ec2(tmp_path / "ec2", moto) as cloud:
        yield cloud


@pytest.fixture
def gcloud(tmp_path):
    return Gcloud(tmp_path / "gcloud")


@pytest.fixture
def az(tmp_path):
    return Az(tmp_path / "az")
