-- Synthetic. A global id is a process id shifted left by 24 bits, plus a thread id.
CREATE TABLE StringIds(id INTEGER PRIMARY KEY, value);
INSERT INTO StringIds VALUES (1, 'k(int)'), (2, 'cudaLaunchKernel_v7000'), (3, 'inner');
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL(start, "end", deviceId, globalPid, correlationId, demangledName,
    gridX, gridY, gridZ, blockX, blockY, blockZ, registersPerThread, staticSharedMemory, dynamicSharedMemory);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES
    (900, 1200, 0, 7 << 24, 3, 1, 8, 1, 1, 64, 1, 1, 20, 16, 32),
    (500, 600, 0, 7 << 24, 1, 1, 4, 1, 1, 64, 1, 1, 20, 16, 32),
    (700, 900, 0, 7 << 24, 2, 1, 4, 1, 1, 64, 1, 1, 20, 16, 32);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME(start, "end", globalTid, correlationId, nameId);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES
    (15, 16, (7 << 24) + 1, 1, 2), (25, 26, (7 << 24) + 1, 2, 2), (27, 28, (7 << 24) + 2, 3, 2);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY(start, "end", bytes, copyKind);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (1, 5, 100, 1), (6, 9, 50, 1);
