-- Synthetic, to follow rocpd.sql.
CREATE TABLE copies(name, start, "end", size);
INSERT INTO copies VALUES ('MEMORY_COPY_HOST_TO_DEVICE', 1, 5, 100), ('MEMORY_COPY_HOST_TO_DEVICE', 6, 9, 50);
CREATE VIEW memory_copies AS SELECT name, "end" - start AS duration, size FROM copies;
CREATE TABLE regions(category, name, duration, extdata);
INSERT INTO regions VALUES ('HIP_RUNTIME_API', 'hipFree', 8, '{}'),
    ('MARKER_CORE_RANGE_API', 'roctxThreadRangeA', 90, '{"message": "solve"}');
