-- Synthetic, to follow rocpd.sql.
INSERT INTO kernels VALUES ('k', 7, 2, 10, 40, 2, 1000, 1, 1, 256, 1, 1, 64),
    ('k', 7, 3, 50, 57, 2, 1000, 1, 1, 256, 1, 1, 64), ('k', 7, 4, 60, 90, 2, 1000, 1, 1, 256, 1, 1, 64);
INSERT INTO counters_collection VALUES (7, 1, 'L2CacheHit', 20), (7, 2, 'L2CacheHit', 90),
    (7, 2, 'SQ_WAVE_CYCLES', 900), (7, 2, 'GRBM_GUI_ACTIVE', 300), (7, 3, 'GRBM_GUI_ACTIVE', 7000);
