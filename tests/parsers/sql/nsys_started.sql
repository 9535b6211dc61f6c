-- Synthetic, to follow nsys_nvtx.sql.
INSERT INTO NVTX_EVENTS VALUES (5, 27, 60, 'phase', NULL, (7 << 24) + 1, 0),
    (1, 14, 60, 'over', NULL, (7 << 24) + 1, 0), (1, 99, 60, 'elsewhere', NULL, (14 << 24) + 1, 0);
