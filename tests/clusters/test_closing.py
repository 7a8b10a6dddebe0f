from voxlex.clusters.local import local_client


def test_a_wait_that_ran_out_as_the_cluster_closed_is_not_reported(caplog):
    with local_client(1) as client:
        loop = client.loop.asyncio_loop
    for error in (TimeoutError("paced"), ValueError("real")):
        loop.create_future().set_exception(error)
    assert "real" in caplog.text and "paced" not in caplog.text
