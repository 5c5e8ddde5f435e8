from riskfit.charts import chart as c


def test_only_a_band_that_would_flatten_the_data_is_cut_off():
    wild, tame = c.number("y"), c.number("y")
    assert c.capped(wild, [0, 100, None], [20, 50, 40_000])
    assert wild["scale"]["domainMax"] == 150
    # A flat line says nothing of how wide its band should be.
    assert not c.capped(tame, [5, 5.01], [6, 6.5, 7])
    assert "domainMax" not in tame["scale"]
