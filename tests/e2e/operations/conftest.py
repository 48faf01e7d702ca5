from support.clouds.fixtures import az, ec2, gcloud, moto  # noqa: F401
