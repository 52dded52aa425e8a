from tests.gallery import conftest

gallery = conftest.gallery
location = conftest.location
postgres_url = conftest.postgres_url
