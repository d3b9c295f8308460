import numpy as np
import pytest
from PIL import Image
from scipy import fft, stats

from advdim_cli.numerics.streams import Purpose, Stream


def draw(cli, options, samples=3):
    return cli.make(f"sample-subspaces {options} --materialize {samples}")


def picture(order, dim, shape):
    return np.isin(np.arange(np.prod(shape)), order[:dim]).reshape(shape)


def test_streams_are_part_of_the_format():
    """Recipes in released files are replayed from these values, so they may never change."""
    raw = np.random.PCG64(np.random.SeedSequence(7, spawn_key=(0, 3, 0))).random_raw(6)
    assert list(Stream(7, Purpose.SUBSPACE, 3, 0).permutation(6)) == list(raw.argsort()) == [3, 2, 0, 5, 4, 1]


def test_basis_is_a_uniform_permutation_for_each_sample(cli):
    order = draw(cli, "--shape 2x4 --dims 2,8", 2000).order
    assert (np.sort(order) == np.arange(8)).all()
    assert stats.chisquare(np.bincount(order[:, 0] * 8 + order[:, 1])[[i for i in range(63) if i % 9]]).pvalue > 1e-3


def test_a_subspace_depends_only_on_the_seed_and_the_sample(cli):
    first = draw(cli, "--shape 30 --family grassmannian --dims 5", 2).matrix
    np.testing.assert_allclose(
        draw(cli, "--shape 30 --family grassmannian --dims 9,20", 4).matrix[:2, :, :5], first, atol=1e-6
    )
    assert not np.allclose(draw(cli, "--shape 30 --family grassmannian --dims 5 --seed 1", 2).matrix, first)


def test_grassmannian_is_haar(cli):
    """Without the sign correction, the first entry of Q is always negative."""
    matrix = draw(cli, "--shape 6 --family grassmannian --dims 3", 1500).matrix
    for entry in (matrix[:, 0, 0], matrix[:, 2, 2]):
        assert stats.kstest((entry + 1) / 2, stats.beta(2.5, 2.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize("family", ["grassmannian", "fast-dense", "dct"])
@pytest.mark.parametrize("shape", ["1x7x9", "2x8x8"])
def test_dense_bases_are_orthonormal(cli, family, shape):
    for matrix in draw(cli, f"--shape {shape} --family {family} --dims 40").matrix:
        np.testing.assert_allclose(matrix.T @ matrix, np.eye(40), atol=1e-5)


def test_fast_dense_captures_a_sparse_vector_as_a_haar_subspace_does(cli):
    matrix = draw(cli, "--shape 256 --family fast-dense --dims 32", 600).matrix
    assert stats.kstest((matrix[:, 0] ** 2).sum(axis=1), stats.beta(16, 112).cdf).pvalue > 1e-3


def test_independent_subspaces_are_not_nested(cli):
    order = draw(cli, "--shape 100 --dims 10,50 --independent").order
    assert not set(order[0, 0, :10]) <= set(order[0, 1, :50])


def test_pixels_and_channels_are_whole(cli):
    pixels = draw(cli, "--shape 3x4x5 --family pixels --dims 1,7,50%")
    assert list(pixels.dim) == [3, 6, 30]
    chosen = picture(pixels.order[0], 30, (3, 4, 5))
    assert (chosen == chosen[0]).all()
    channels = draw(cli, "--shape 6x10 --family channels --dims 22")
    assert list(channels.dim) == [20]
    assert sorted(picture(channels.order[0], 20, (6, 10)).sum(axis=1)) == [0, 0, 0, 0, 10, 10]


@pytest.mark.parametrize("place", ["random", "centre", "0,8"])
def test_patches_are_squares(cli, place):
    drawn = draw(cli, f"--shape 2x7x9 --family patch --place {place} --dims log:2:98:40", 20)
    assert list(drawn.dim) == [2 * side**2 for side in range(1, 8)]
    for order in drawn.order:
        for side, dim in enumerate(drawn.dim, 1):
            _, rows, columns = np.nonzero(picture(order, dim, (2, 7, 9)))
            assert np.ptp(rows) == np.ptp(columns) == side - 1
    assert {order[0] for order in drawn.order} == {"centre": {31}, "0,8": {8}}.get(place) or place == "random"


def test_dct_orders_scipys_waves_by_frequency(cli):
    for option, expected in (("low", [(0, 0), (0, 1), (1, 0)]), ("high", [(5, 7), (5, 6), (4, 7)])):
        waves = draw(cli, f"--shape 1x6x8 --family dct --frequencies {option} --dims 3", 1).matrix[0].T
        for wave, frequency in zip(waves, expected, strict=True):
            assert fft.dctn(wave.reshape(6, 8), norm="ortho")[frequency] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("samples", [8, 300])
def test_pca_matches_the_svd(cli, samples):
    x = np.random.default_rng(0).normal(size=(samples, 20)) * np.geomspace(1, 30, 20) + 5
    np.savez("data.npz", x=x, y=np.zeros(samples))
    components = draw(cli, "--family pca -d data.npz --dims 4", 1).matrix[0]
    np.testing.assert_allclose(np.abs(np.linalg.svd(x - x.mean(axis=0))[2][:4] @ components), np.eye(4), atol=1e-3)


def test_matrix_keeps_leading_spans_and_reports_lost_rank(cli):
    matrix = np.random.default_rng(0).normal(size=(100, 70))
    matrix[:, 2] = matrix[:, 0] - 3 * matrix[:, 1]
    np.save("m.npy", matrix.astype(np.float32))
    assert "rank 69, not 70" in cli("sample-subspaces --shape 100 --family matrix --from m.npy -o s.h5").err
    basis = draw(cli, "--shape 100 --family matrix --from m.npy", 1).matrix[0]
    for columns, rank in ((2, 2), (4, 3), (70, 69)):
        np.testing.assert_allclose(
            basis[:, :rank] @ (basis[:, :rank].T @ matrix[:, :columns]), matrix[:, :columns], atol=1e-4
        )


def test_masks_as_users_save_them(cli):
    plane = np.zeros((16, 24), bool)
    plane[:8, 8:] = True
    np.save("plane.npy", plane)
    np.save("last.npy", np.stack([plane] * 3, axis=-1) * 255)
    np.save("flat.npy", np.stack([plane] * 3).reshape(-1).astype(float))
    Image.fromarray(plane).save("mask.png")
    Image.fromarray(plane).convert("RGB").save("mask.JPG", "jpeg", quality=60)
    for name in ("plane.npy", "last.npy", "flat.npy", "mask.png", "mask.JPG"):
        drawn = draw(cli, f"--shape 3x16x24 --family mask --from {name}", 1)
        assert (picture(drawn.order[0], drawn.dim[0], (3, 16, 24)) == plane).all()


def test_a_list_of_channels(cli):
    drawn = draw(cli, "--shape 6x5 --family mask --channels 0,3:5 --channel-axis first")
    assert list(picture(drawn.order[0], drawn.dim[0], (6, 5)).sum(axis=1)) == [5, 0, 0, 5, 5, 0]


def test_the_shape_can_come_from_data(cli):
    np.savez("data.npz", x=np.zeros((2, 8, 9, 3)), y=[0, 1])
    assert '"shape": [3, 8, 9]' in cli.make("sample-subspaces --like data.npz --dims 1").recipe


def test_a_recipe_is_small_at_imagenet_size(cli, tmp_path):
    cli("sample-subspaces --shape 3x224x224 --family fast-dense --dims log:32 -o s.h5")
    assert (tmp_path / "s.h5").stat().st_size < 20_000


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--shape 3x224x224 --family grassmannian --dims full", "fast-dense"),
        ("--shape 3x224x224 --dims full --materialize 1000000", "limit"),
        ("--shape 10 --dims 11", "between 1 and 10"),
        ("--shape 10", "--dims"),
        ("--dims 3", "--shape"),
        ("--shape 10 --dims 3 --from weights.npy", "no use for --from"),
        ("--shape 10 --family mask --from weights.npy", "not a mask"),
        ("--shape 4 --family matrix --from weights.npy", "4xD"),
        ("--shape 32x32x3 --family pixels --dims 3", "channels first"),
        ("--shape 1x8x8 --family patch --place 9,0 --dims 4", "outside"),
        ("--shape 1x8x8 --family dct --independent --dims 4", "not random"),
    ],
)
def test_refusals(cli, options, words):
    np.save("weights.npy", np.arange(10.0))
    cli.refuses(f"sample-subspaces {options} -o s.h5", words)
