-- Synthetic, to follow nsys.sql.
CREATE TABLE NVTX_EVENTS(start, "end", eventType, text, textId, globalTid, domainId);
INSERT INTO NVTX_EVENTS VALUES (10, NULL, 59, 'outer', NULL, (7 << 24) + 1, 0),
    (20, 30, 59, NULL, 3, (7 << 24) + 1, 1), (0, NULL, 75, 'lib', NULL, (7 << 24) + 1, 1);
