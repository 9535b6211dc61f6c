-- Synthetic.
CREATE TABLE rocpd_kernel_dispatch(id);
CREATE TABLE rocpd_pmc_event(id); INSERT INTO rocpd_pmc_event VALUES (1);
CREATE TABLE kernels(name, pid, dispatch_id, start, "end", agent_abs_index,
    grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z, lds_size);
INSERT INTO kernels VALUES ('k', 7, 1, 9100000000000001, 9100000000000004, 2, 1000, 1, 1, 256, 1, 1, 64);
CREATE TABLE counters_collection(pid, dispatch_id, counter_name, value);
INSERT INTO counters_collection VALUES (7, 1, 'SQ_WAVE_CYCLES', 4000), (7, 1, 'GRBM_GUI_ACTIVE', 100);
CREATE TABLE rocpd_info_agent(type, absolute_index, name, product_name, extdata);
INSERT INTO rocpd_info_agent VALUES ('GPU', 2, 'gfx90a', 'Demo', '{"cu_count": 10, "max_waves_per_cu": 32}');
