<abi-corpus version='2.1' soname='libebballoc.so.0'>
  <elf-function-symbols>
    <elf-symbol name='ebb_abandon_stream' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_alloc' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_alloc_with' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_arena_alloc' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_arena_create' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_arena_describe' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_arena_destroy' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_arena_free' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_arena_trim' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_arena_wait_unused' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_barrier' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_buffer_commit' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_buffer_commit_ahead' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_buffer_create' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_buffer_data' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_buffer_decommit' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_buffer_destroy' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_buffer_is_committed' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_buffer_resize' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_configure' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_connect_device_pools' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_current_device' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_describe_buffer' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_describe_device' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_describe_driver' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_describe_outside' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_describe_shortage' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_describe_tag' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_device_count' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_device_foreign_stats' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_device_pool' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_device_pool_if_any' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_enter_stream' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_export_close' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_export_open' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_export_watch' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_free' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_free_any_stream' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_free_deferred' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_heap_alloc' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_heap_create' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_heap_describe' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_heap_destroy' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_heap_free' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_heap_multicast' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_heap_trim' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_host_view_close' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_host_view_open' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_import_close' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_import_describe' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_import_enable_peer' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_import_open' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_last_error' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_layer_attach' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_leave_stream' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_lookup' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_measure_begin' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_measure_end' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_measure_owner_stats' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_measure_stats' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_move' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_move_tag' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_neighbour_trim' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_neighbours_visit' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_note_capture' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_observe_usable_bytes' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_owner_empty_cache' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_owner_find_bound' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_owner_read_record' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_owner_set_caching' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_owner_set_limit' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_owner_set_quota' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_owner_take_record' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_owner_usable_bytes' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_parse_size' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pin' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_add_observer' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_add_pressure_callback' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_check' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_create' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_destroy' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_device' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_device_memory' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_enable_peer' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_fence_context' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_forget_graph' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_has_idle' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_is_tagging' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_maintain' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_owner' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_owner_stats' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_remove_observer' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_remove_pressure_callback' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_sees_capture' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_set_limit' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_sleeping_tag' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_stats' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_trim' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_trim_scope' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_walk' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_pool_walk_scope' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_preload_layer' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_read_switch' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_redirect_import' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_region_begin' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_region_current' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_region_end' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_region_join' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_region_release' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_region_tag' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_rendezvous' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_safe_point' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_scope_close' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_scope_create' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_scope_create_like' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_scope_id' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_scope_keep_backed' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_scope_keep_for_graph' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_scope_member_count' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_set_tag' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_set_wait_hooks' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_shutdown' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_shutdown_device' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_signal' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_sleep' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_sleep_all' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_sleep_except' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_status_name' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_stream_declare_long_lived' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_stream_forget' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_swap' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_tag_of' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_tags_are_used' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_team_check' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_team_check_multicast' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_team_create' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_team_destroy' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_team_sync' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_torch_alloc' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_torch_alloc_contiguous' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_torch_alloc_kv_cache' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_torch_free' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_torch_free_contiguous' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_trace_clear' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_unpin' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_unwatch_stream' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_use_on' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_use_on_peer' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_version' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_wait_signal' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_wake' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_wake_all' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_watch_device_pools' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_watch_stream' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_window_close' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_window_describe' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_window_upload' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_xla_latest_failure' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='ebb_xla_redirect' version='EBBALLOC_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <abi-instr address-size='64' path='../src/base/clock.c' language='LANG_C11'>
    <type-decl name='bool' size-in-bits='8' id='c894953d'/>
    <class-decl name='ebb_wait_hooks' size-in-bits='192' is-struct='yes' visibility='default' id='c5800797'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='before_sleep' type-id='0cfacb48' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='after_sleep' type-id='0bec2760' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_wait_hooks' type-id='c5800797' id='eb33ac76'/>
    <typedef-decl name='size_t' type-id='f0981eeb' id='b59d7dce'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='f0981eeb'/>
    <pointer-type-def type-id='9b3b543e' size-in-bits='64' id='0bec2760'/>
    <qualified-type-def type-id='eb33ac76' const='yes' id='636f6066'/>
    <pointer-type-def type-id='636f6066' size-in-bits='64' id='d45497a4'/>
    <pointer-type-def type-id='48b5725f' size-in-bits='64' id='eaa32e2f'/>
    <pointer-type-def type-id='afb1917e' size-in-bits='64' id='0cfacb48'/>
    <type-decl name='void' id='48b5725f'/>
    <function-decl name='ebb_set_wait_hooks' mangled-name='ebb_set_wait_hooks' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_set_wait_hooks@@EBBALLOC_0.1'>
      <parameter type-id='d45497a4' name='hooks'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-type size-in-bits='64' id='9b3b543e'>
      <parameter type-id='eaa32e2f'/>
      <return type-id='c894953d'/>
    </function-type>
    <function-type size-in-bits='64' id='afb1917e'>
      <return type-id='eaa32e2f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='../src/base/size.c' language='LANG_C11'>
    <type-decl name='char' size-in-bits='8' id='a84c031d'/>
    <enum-decl name='ebb_status' id='64a18b82'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='EBB_OK' value='0'/>
      <enumerator name='EBB_ERR_INVALID' value='1'/>
      <enumerator name='EBB_ERR_NO_MEMORY' value='2'/>
      <enumerator name='EBB_ERR_HOST_MEMORY' value='3'/>
      <enumerator name='EBB_ERR_DRIVER' value='4'/>
      <enumerator name='EBB_ERR_NO_DRIVER' value='5'/>
      <enumerator name='EBB_ERR_BAD_DEVICE' value='6'/>
      <enumerator name='EBB_ERR_UNSUPPORTED' value='7'/>
      <enumerator name='EBB_ERR_NULL_POINTER' value='8'/>
      <enumerator name='EBB_ERR_FOREIGN_POINTER' value='9'/>
      <enumerator name='EBB_ERR_INTERIOR_POINTER' value='10'/>
      <enumerator name='EBB_ERR_NOT_ALLOCATED' value='11'/>
      <enumerator name='EBB_ERR_OVERFLOW' value='12'/>
      <enumerator name='EBB_ERR_STATE' value='13'/>
      <enumerator name='EBB_ERR_FORKED' value='14'/>
      <enumerator name='EBB_ERR_TIMEOUT' value='15'/>
      <enumerator name='EBB_ERR_INTERRUPTED' value='16'/>
      <enumerator name='EBB_ERR_CORRUPT' value='17'/>
      <enumerator name='EBB_ERR_NO_DESCRIPTORS' value='18'/>
      <enumerator name='EBB_ERR_IO' value='19'/>
      <enumerator name='EBB_ERR_PEER' value='20'/>
    </enum-decl>
    <typedef-decl name='ebb_status' type-id='64a18b82' id='11a4b126'/>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='9cac1fee'/>
    <qualified-type-def type-id='a84c031d' const='yes' id='9b45d938'/>
    <pointer-type-def type-id='9b45d938' size-in-bits='64' id='80f4b756'/>
    <pointer-type-def type-id='b59d7dce' size-in-bits='64' id='78c01427'/>
    <function-decl name='ebb_parse_size' mangled-name='ebb_parse_size' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_parse_size@@EBBALLOC_0.1'>
      <parameter type-id='80f4b756' name='text'/>
      <parameter type-id='78c01427' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/base/status.c' language='LANG_C11'>
    <function-decl name='ebb_last_error' mangled-name='ebb_last_error' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_last_error@@EBBALLOC_0.1'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='ebb_version' mangled-name='ebb_version' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_version@@EBBALLOC_0.1'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='ebb_status_name' mangled-name='ebb_status_name' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_status_name@@EBBALLOC_0.1'>
      <parameter type-id='11a4b126' name='status'/>
      <return type-id='80f4b756'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/elastic/buffer.c' language='LANG_C11'>
    <class-decl name='ebb_buffer' size-in-bits='960' is-struct='yes' visibility='default' id='19b19637'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='pool' type-id='cb8367cf' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='elastic' type-id='29c74cc6' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='scope' type-id='c9833de7' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='owner' type-id='96766c1e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='extent' type-id='aaaef69a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='base' type-id='e475ab95' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='committers' type-id='2de755b7' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='max_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='page_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='ahead_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='wished_end' type-id='e475ab95' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='link' type-id='e824dae9' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='ebb_buffer_info' size-in-bits='320' is-struct='yes' visibility='default' id='468b4ee4'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='max_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='page_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='committed_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='ebb_buffer_options' size-in-bits='320' is-struct='yes' visibility='default' id='1694fcc6'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='page_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='ahead_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='owner' type-id='96766c1e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='tag' type-id='80f4b756' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_buffer' type-id='19b19637' id='ad924856'/>
    <typedef-decl name='ebb_buffer_info' type-id='468b4ee4' id='5786be6f'/>
    <typedef-decl name='ebb_buffer_options' type-id='1694fcc6' id='26fdd3cf'/>
    <typedef-decl name='uintptr_t' type-id='f0981eeb' id='e475ab95'/>
    <qualified-type-def type-id='ad924856' const='yes' id='55512e06'/>
    <pointer-type-def type-id='55512e06' size-in-bits='64' id='7acbaf44'/>
    <qualified-type-def type-id='26fdd3cf' const='yes' id='6344f0ff'/>
    <pointer-type-def type-id='6344f0ff' size-in-bits='64' id='1a871f4f'/>
    <qualified-type-def type-id='c3910261' const='yes' id='f9483714'/>
    <pointer-type-def type-id='f9483714' size-in-bits='64' id='aaaef69a'/>
    <pointer-type-def type-id='ad924856' size-in-bits='64' id='aea166cf'/>
    <pointer-type-def type-id='aea166cf' size-in-bits='64' id='cd14fa7f'/>
    <pointer-type-def type-id='5786be6f' size-in-bits='64' id='0371f2e2'/>
    <pointer-type-def type-id='402ff780' size-in-bits='64' id='29c74cc6'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43441'/>
    <class-decl name='list' is-struct='yes' visibility='default' is-declaration-only='yes' id='e824dae9'/>
    <function-decl name='ebb_buffer_create' mangled-name='ebb_buffer_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_buffer_create@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='b59d7dce' name='max_bytes'/>
      <parameter type-id='1a871f4f' name='options'/>
      <parameter type-id='cd14fa7f' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_buffer_resize' mangled-name='ebb_buffer_resize' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_buffer_resize@@EBBALLOC_0.1'>
      <parameter type-id='aea166cf' name='buffer'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_buffer_destroy' mangled-name='ebb_buffer_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_buffer_destroy@@EBBALLOC_0.1'>
      <parameter type-id='aea166cf' name='buffer'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_buffer_commit' mangled-name='ebb_buffer_commit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_buffer_commit@@EBBALLOC_0.1'>
      <parameter type-id='aea166cf' name='buffer'/>
      <parameter type-id='b59d7dce' name='offset'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_buffer_commit_ahead' mangled-name='ebb_buffer_commit_ahead' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_buffer_commit_ahead@@EBBALLOC_0.1'>
      <parameter type-id='aea166cf' name='buffer'/>
      <parameter type-id='b59d7dce' name='offset'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_buffer_decommit' mangled-name='ebb_buffer_decommit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_buffer_decommit@@EBBALLOC_0.1'>
      <parameter type-id='aea166cf' name='buffer'/>
      <parameter type-id='b59d7dce' name='offset'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_buffer_is_committed' mangled-name='ebb_buffer_is_committed' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_buffer_is_committed@@EBBALLOC_0.1'>
      <parameter type-id='7acbaf44' name='buffer'/>
      <parameter type-id='b59d7dce' name='offset'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='ebb_buffer_data' mangled-name='ebb_buffer_data' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_buffer_data@@EBBALLOC_0.1'>
      <parameter type-id='7acbaf44' name='buffer'/>
      <return type-id='eaa32e2f'/>
    </function-decl>
    <function-decl name='ebb_describe_buffer' mangled-name='ebb_describe_buffer' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_describe_buffer@@EBBALLOC_0.1'>
      <parameter type-id='7acbaf44' name='buffer'/>
      <parameter type-id='0371f2e2' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <class-decl name='elastic' is-struct='yes' visibility='default' is-declaration-only='yes' id='402ff780'/>
    <class-decl name='extent' is-struct='yes' visibility='default' is-declaration-only='yes' id='c3910261'/>
    <class-decl name='fences' is-struct='yes' visibility='default' is-declaration-only='yes' id='2de755b7'/>
  </abi-instr>
  <abi-instr address-size='64' path='../src/elastic/elastic.c' language='LANG_C11'>
    <function-decl name='ebb_set_tag' mangled-name='ebb_set_tag' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_set_tag@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='80f4b756' name='tag'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/elastic/host_area.c' language='LANG_C11'>
    <typedef-decl name='ebb_host_view' type-id='bd576c95' id='a9a6a106'/>
    <pointer-type-def type-id='a9a6a106' size-in-bits='64' id='35f0c765'/>
    <function-decl name='ebb_host_view_close' mangled-name='ebb_host_view_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_host_view_close@@EBBALLOC_0.1'>
      <parameter type-id='35f0c765' name='view'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <class-decl name='ebb_host_view' is-struct='yes' visibility='default' is-declaration-only='yes' id='bd576c95'/>
  </abi-instr>
  <abi-instr address-size='64' path='../src/elastic/host_view.c' language='LANG_C11'>
    <class-decl name='ebb_span' size-in-bits='128' is-struct='yes' visibility='default' id='a9e530a5'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='ptr' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_span' type-id='a9e530a5' id='3ff65784'/>
    <pointer-type-def type-id='35f0c765' size-in-bits='64' id='3909c15d'/>
    <function-decl name='ebb_host_view_open' mangled-name='ebb_host_view_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_host_view_open@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='3ff65784' name='span'/>
      <parameter type-id='63e171df' name='data'/>
      <parameter type-id='3909c15d' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/elastic/sleep.c' language='LANG_C11'>
    <qualified-type-def type-id='3ff65784' const='yes' id='a61eb7b4'/>
    <pointer-type-def type-id='a61eb7b4' size-in-bits='64' id='205b0dba'/>
    <function-decl name='ebb_sleep_except' mangled-name='ebb_sleep_except' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_sleep_except@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='80f4b756' name='tag'/>
      <parameter type-id='9c313c2d' name='flags'/>
      <parameter type-id='205b0dba' name='spans'/>
      <parameter type-id='b59d7dce' name='count'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_sleep' mangled-name='ebb_sleep' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_sleep@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='80f4b756' name='tag'/>
      <parameter type-id='9c313c2d' name='flags'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_sleep_all' mangled-name='ebb_sleep_all' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_sleep_all@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_wake' mangled-name='ebb_wake' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_wake@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='80f4b756' name='tag'/>
      <parameter type-id='9c313c2d' name='flags'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_wake_all' mangled-name='ebb_wake_all' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_wake_all@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='9c313c2d' name='flags'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_swap' mangled-name='ebb_swap' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_swap@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='80f4b756' name='to_sleep'/>
      <parameter type-id='9c313c2d' name='sleep_flags'/>
      <parameter type-id='80f4b756' name='to_wake'/>
      <parameter type-id='9c313c2d' name='wake_flags'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/elastic/tag.c' language='LANG_C11'>
    <class-decl name='ebb_tag_info' size-in-bits='384' is-struct='yes' visibility='default' id='6e2aaba4'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='live_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='held_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='asleep_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='host_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='asleep' type-id='c894953d' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_tag_info' type-id='6e2aaba4' id='6ad4dfa9'/>
    <pointer-type-def type-id='6ad4dfa9' size-in-bits='64' id='1380e752'/>
    <function-decl name='ebb_tag_of' mangled-name='ebb_tag_of' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_tag_of@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='26a90f95' name='tag'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_pool_is_tagging' mangled-name='ebb_pool_is_tagging' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_is_tagging@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='ebb_describe_tag' mangled-name='ebb_describe_tag' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_describe_tag@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='80f4b756' name='tag'/>
      <parameter type-id='1380e752' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/emulator/emulator.c' language='LANG_C11'>
    <class-decl name='emulator' is-struct='yes' visibility='default' is-declaration-only='yes' id='ab6ecfc2'/>
    <var-decl name='ebb_emu' type-id='ab6ecfc2' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='../src/hooks/contiguous.c' language='LANG_C11'>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43442'/>
    <function-decl name='ebb_torch_alloc_kv_cache' mangled-name='ebb_torch_alloc_kv_cache' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_torch_alloc_kv_cache@@EBBALLOC_0.1'>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='eaa32e2f'/>
    </function-decl>
    <function-decl name='ebb_torch_alloc_contiguous' mangled-name='ebb_torch_alloc_contiguous' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_torch_alloc_contiguous@@EBBALLOC_0.1'>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='eaa32e2f'/>
    </function-decl>
    <function-decl name='ebb_torch_free_contiguous' mangled-name='ebb_torch_free_contiguous' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_torch_free_contiguous@@EBBALLOC_0.1'>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/hooks/imports.c' language='LANG_C11'>
    <typedef-decl name='ebb_any_fn' type-id='953b12f8' id='b96328db'/>
    <pointer-type-def type-id='ee076206' size-in-bits='64' id='953b12f8'/>
    <function-decl name='ebb_redirect_import' mangled-name='ebb_redirect_import' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_redirect_import@@EBBALLOC_0.1'>
      <parameter type-id='80f4b756' name='library'/>
      <parameter type-id='80f4b756' name='symbol'/>
      <parameter type-id='b96328db' name='replacement'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-type size-in-bits='64' id='ee076206'>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='../src/hooks/torch.c' language='LANG_C11'>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43443'/>
    <function-decl name='ebb_torch_alloc' mangled-name='ebb_torch_alloc' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_torch_alloc@@EBBALLOC_0.1'>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='eaa32e2f'/>
    </function-decl>
    <function-decl name='ebb_torch_free' mangled-name='ebb_torch_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_torch_free@@EBBALLOC_0.1'>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/hooks/xla.c' language='LANG_C11'>
    <function-decl name='ebb_xla_latest_failure' mangled-name='ebb_xla_latest_failure' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_xla_latest_failure@@EBBALLOC_0.1'>
      <parameter type-id='26a90f95' name='text'/>
      <parameter type-id='b59d7dce' name='size'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='ebb_xla_redirect' mangled-name='ebb_xla_redirect' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_xla_redirect@@EBBALLOC_0.1'>
      <parameter type-id='80f4b756' name='path'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/layer/layer.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='03085adc' size-in-bits='192' id='083f8d58'>
      <subrange length='3' type-id='f0981eeb' id='56f209d2'/>
    </array-type-def>
    <class-decl name='stat' size-in-bits='1152' is-struct='yes' visibility='default' id='aafc373f'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='st_dev' type-id='35ed8932' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='st_ino' type-id='e43e523d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='st_nlink' type-id='80f0b9df' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='st_mode' type-id='e1c52942' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='224'>
        <var-decl name='st_uid' type-id='cc5fcceb' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='st_gid' type-id='d94ec6d9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='288'>
        <var-decl name='__pad0' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='st_rdev' type-id='35ed8932' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='st_size' type-id='79989e9c' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='st_blksize' type-id='d3f10a7f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='st_blocks' type-id='dbc43803' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='st_atim' type-id='a9c79a1f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='st_mtim' type-id='a9c79a1f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='st_ctim' type-id='a9c79a1f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='__glibc_reserved' type-id='083f8d58' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='timespec' size-in-bits='128' is-struct='yes' visibility='default' id='a9c79a1f'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='tv_sec' type-id='65eda9c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='tv_nsec' type-id='03085adc' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__blkcnt_t' type-id='95e97e5f' id='dbc43803'/>
    <typedef-decl name='__blksize_t' type-id='95e97e5f' id='d3f10a7f'/>
    <typedef-decl name='__dev_t' type-id='f0981eeb' id='35ed8932'/>
    <typedef-decl name='__gid_t' type-id='f0981eec' id='d94ec6d9'/>
    <typedef-decl name='__ino_t' type-id='f0981eeb' id='e43e523d'/>
    <typedef-decl name='__mode_t' type-id='f0981eec' id='e1c52942'/>
    <typedef-decl name='__nlink_t' type-id='f0981eeb' id='80f0b9df'/>
    <typedef-decl name='__off_t' type-id='95e97e5f' id='79989e9c'/>
    <typedef-decl name='__syscall_slong_t' type-id='95e97e5f' id='03085adc'/>
    <typedef-decl name='__time_t' type-id='95e97e5f' id='65eda9c0'/>
    <typedef-decl name='__uid_t' type-id='f0981eec' id='cc5fcceb'/>
    <type-decl name='unsigned int' size-in-bits='32' id='f0981eec'/>
    <qualified-type-def type-id='413d1060' const='yes' id='13ed8b9f'/>
    <pointer-type-def type-id='13ed8b9f' size-in-bits='64' id='13f2edef'/>
    <qualified-type-def type-id='8e1ffd8d' const='yes' id='4a060cda'/>
    <pointer-type-def type-id='4a060cda' size-in-bits='64' id='77865dd0'/>
    <qualified-type-def type-id='aafc373f' const='yes' id='566c23fe'/>
    <pointer-type-def type-id='566c23fe' size-in-bits='64' id='e03c66bc'/>
    <class-decl name='layer_calls' is-struct='yes' visibility='default' is-declaration-only='yes' id='413d1060'/>
    <class-decl name='layer_hooks' is-struct='yes' visibility='default' is-declaration-only='yes' id='8e1ffd8d'/>
    <function-decl name='ebb_layer_attach' mangled-name='ebb_layer_attach' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_layer_attach@@EBBALLOC_0.1'>
      <parameter type-id='80f4b756' name='layout'/>
      <parameter type-id='13f2edef' name='driver'/>
      <parameter type-id='e03c66bc' name='first_stderr'/>
      <return type-id='77865dd0'/>
    </function-decl>
    <class-decl name='layer' is-struct='yes' visibility='default' is-declaration-only='yes' id='188fd58e'/>
    <var-decl name='ebb_layer' type-id='188fd58e' visibility='default'/>
  </abi-instr>
  <abi-instr address-size='64' path='../src/layer/preload.c' language='LANG_C11'>
    <function-decl name='ebb_preload_layer' mangled-name='ebb_preload_layer' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_preload_layer@@EBBALLOC_0.1'>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/layer/summary.c' language='LANG_C11'>
    <function-decl name='ebb_describe_outside' mangled-name='ebb_describe_outside' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_describe_outside@@EBBALLOC_0.1'>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='26a90f95' name='text'/>
      <parameter type-id='b59d7dce' name='size'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/offload/choice.c' language='LANG_C11'>
    <function-decl name='ebb_safe_point' mangled-name='ebb_safe_point' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_safe_point@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='205b0dba' name='cold'/>
      <parameter type-id='b59d7dce' name='count'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/offload/offload.c' language='LANG_C11'>
    <enum-decl name='ebb_place' id='25d6a893'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='EBB_PLACE_DEVICE' value='0'/>
      <enumerator name='EBB_PLACE_HOST' value='1'/>
    </enum-decl>
    <typedef-decl name='ebb_place' type-id='25d6a893' id='2369d317'/>
    <function-decl name='ebb_move' mangled-name='ebb_move' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_move@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='205b0dba' name='spans'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='2369d317' name='to'/>
      <parameter type-id='78c01427' name='moved_bytes'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_move_tag' mangled-name='ebb_move_tag' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_move_tag@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='80f4b756' name='tag'/>
      <parameter type-id='2369d317' name='to'/>
      <parameter type-id='78c01427' name='moved_bytes'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/alloc.c' language='LANG_C11'>
    <class-decl name='ebb_request' size-in-bits='640' is-struct='yes' visibility='default' id='e000b5d6'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='stream' type-id='82dd2fc4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='alignment' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='owner' type-id='96766c1e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='scope' type-id='c9833de7' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='address' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='unused_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='user_data' type-id='eaa32e2f' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_request' type-id='e000b5d6' id='fc1f8605'/>
    <qualified-type-def type-id='fc1f8605' const='yes' id='2bf386b5'/>
    <pointer-type-def type-id='2bf386b5' size-in-bits='64' id='cf5cec4d'/>
    <pointer-type-def type-id='eaa32e2f' size-in-bits='64' id='63e171df'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43444'/>
    <function-decl name='ebb_alloc' mangled-name='ebb_alloc' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_alloc@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <parameter type-id='63e171df' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_alloc_with' mangled-name='ebb_alloc_with' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_alloc_with@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='cf5cec4d' name='request'/>
      <parameter type-id='63e171df' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/backing/chunk.c' language='LANG_C11'>
    <typedef-decl name='ebb_pool' type-id='b04e3a27' id='37378f82'/>
    <pointer-type-def type-id='37378f82' size-in-bits='64' id='cb8367cf'/>
    <function-decl name='ebb_pool_device_memory' mangled-name='ebb_pool_device_memory' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_device_memory@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='78c01427' name='free_bytes'/>
      <parameter type-id='78c01427' name='total_bytes'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <class-decl name='ebb_pool' is-struct='yes' visibility='default' is-declaration-only='yes' id='b04e3a27'/>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/block/block.c' language='LANG_C11'>
    <type-decl name='int' size-in-bits='32' id='95e97e5e'/>
    <typedef-decl name='ebb_stream' type-id='075513f9' id='82dd2fc4'/>
    <pointer-type-def type-id='20f43445' size-in-bits='64' id='075513f9'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43445'/>
    <function-decl name='ebb_use_on_peer' mangled-name='ebb_use_on_peer' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_use_on_peer@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_use_on' mangled-name='ebb_use_on' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_use_on@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_pin' mangled-name='ebb_pin' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pin@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_unpin' mangled-name='ebb_unpin' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_unpin@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/block/capture.c' language='LANG_C11'>
    <typedef-decl name='__uint64_t' type-id='f0981eeb' id='8910171f'/>
    <typedef-decl name='uint64_t' type-id='8910171f' id='9c313c2d'/>
    <function-decl name='ebb_pool_forget_graph' mangled-name='ebb_pool_forget_graph' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_forget_graph@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='9c313c2d' name='capture_id'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/block/group.c' language='LANG_C11'>
    <typedef-decl name='ebb_scope' type-id='333b442f' id='bdeba0b8'/>
    <qualified-type-def type-id='bdeba0b8' const='yes' id='18a3f6c8'/>
    <pointer-type-def type-id='18a3f6c8' size-in-bits='64' id='ac1da5c6'/>
    <function-decl name='ebb_scope_member_count' mangled-name='ebb_scope_member_count' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_scope_member_count@@EBBALLOC_0.1'>
      <parameter type-id='ac1da5c6' name='scope'/>
      <return type-id='b59d7dce'/>
    </function-decl>
    <class-decl name='ebb_scope' is-struct='yes' visibility='default' is-declaration-only='yes' id='333b442f'/>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/block/ledger.c' language='LANG_C11'>
    <class-decl name='ebb_owner_stats' size-in-bits='512' is-struct='yes' visibility='default' id='8168f4fc'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='live_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='need_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='share_of_need_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='limit_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='live_blocks' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='asleep_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='ebb_stats' size-in-bits='1600' is-struct='yes' visibility='default' id='e407b710'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='live_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='need_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='held_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='peak_held_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='host_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='peak_host_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='asleep_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='reserved_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='limit_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='chunk_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='live_blocks' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='owner_count' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='allocations' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='failed_allocations' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='create_calls' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1024'>
        <var-decl name='map_calls' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1088'>
        <var-decl name='set_access_calls' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1152'>
        <var-decl name='unmap_calls' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1216'>
        <var-decl name='release_calls' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1280'>
        <var-decl name='moved_chunks' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1344'>
        <var-decl name='stream_waits' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1408'>
        <var-decl name='host_waits' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1472'>
        <var-decl name='small_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1536'>
        <var-decl name='growth_ns' type-id='9c313c2d' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_measure' type-id='71c68af3' id='4cdbaea4'/>
    <typedef-decl name='ebb_owner' type-id='87d0ed48' id='5ab31d8b'/>
    <typedef-decl name='ebb_owner_stats' type-id='8168f4fc' id='84ed3b17'/>
    <typedef-decl name='ebb_stats' type-id='e407b710' id='40ed5d97'/>
    <qualified-type-def type-id='5ab31d8b' const='yes' id='a3d9fbdb'/>
    <pointer-type-def type-id='a3d9fbdb' size-in-bits='64' id='e1279c63'/>
    <pointer-type-def type-id='4cdbaea4' size-in-bits='64' id='0c462443'/>
    <pointer-type-def type-id='0c462443' size-in-bits='64' id='bb6b514b'/>
    <pointer-type-def type-id='5ab31d8b' size-in-bits='64' id='96766c1e'/>
    <pointer-type-def type-id='96766c1e' size-in-bits='64' id='106c55dc'/>
    <pointer-type-def type-id='84ed3b17' size-in-bits='64' id='6462570a'/>
    <pointer-type-def type-id='40ed5d97' size-in-bits='64' id='ba2695e6'/>
    <class-decl name='ebb_owner' is-struct='yes' visibility='default' is-declaration-only='yes' id='87d0ed48'/>
    <class-decl name='ebb_measure' is-struct='yes' visibility='default' is-declaration-only='yes' id='71c68af3'/>
    <function-decl name='ebb_pool_owner' mangled-name='ebb_pool_owner' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_owner@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='80f4b756' name='name'/>
      <parameter type-id='106c55dc' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_owner_set_limit' mangled-name='ebb_owner_set_limit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_owner_set_limit@@EBBALLOC_0.1'>
      <parameter type-id='96766c1e' name='owner'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_measure_begin' mangled-name='ebb_measure_begin' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_measure_begin@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='bb6b514b' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_measure_end' mangled-name='ebb_measure_end' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_measure_end@@EBBALLOC_0.1'>
      <parameter type-id='0c462443' name='measure'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='ebb_measure_stats' mangled-name='ebb_measure_stats' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_measure_stats@@EBBALLOC_0.1'>
      <parameter type-id='0c462443' name='measure'/>
      <parameter type-id='ba2695e6' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_measure_owner_stats' mangled-name='ebb_measure_owner_stats' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_measure_owner_stats@@EBBALLOC_0.1'>
      <parameter type-id='0c462443' name='measure'/>
      <parameter type-id='b59d7dce' name='index'/>
      <parameter type-id='6462570a' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_pool_stats' mangled-name='ebb_pool_stats' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_stats@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='ba2695e6' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_pool_owner_stats' mangled-name='ebb_pool_owner_stats' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_owner_stats@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='b59d7dce' name='index'/>
      <parameter type-id='6462570a' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_owner_usable_bytes' mangled-name='ebb_owner_usable_bytes' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_owner_usable_bytes@@EBBALLOC_0.1'>
      <parameter type-id='96766c1e' name='owner'/>
      <parameter type-id='78c01427' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_observe_usable_bytes' mangled-name='ebb_observe_usable_bytes' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_observe_usable_bytes@@EBBALLOC_0.1'>
      <parameter type-id='e1279c63' name='owner'/>
      <return type-id='b59d7dce'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/block/reach.c' language='LANG_C11'>
    <function-decl name='ebb_owner_empty_cache' mangled-name='ebb_owner_empty_cache' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_owner_empty_cache@@EBBALLOC_0.1'>
      <parameter type-id='96766c1e' name='owner'/>
      <parameter type-id='9c313c2d' name='scope_id'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/block/record.c' language='LANG_C11'>
    <class-decl name='ebb_block_record' size-in-bits='320' is-struct='yes' visibility='default' id='3e81826a'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='unused_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='stream' type-id='82dd2fc4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='user_data' type-id='eaa32e2f' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_block_record' type-id='3e81826a' id='dc0e96eb'/>
    <pointer-type-def type-id='dc0e96eb' size-in-bits='64' id='5208a6d8'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43446'/>
    <function-decl name='ebb_owner_read_record' mangled-name='ebb_owner_read_record' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_owner_read_record@@EBBALLOC_0.1'>
      <parameter type-id='96766c1e' name='owner'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='82dd2fc4' name='hint'/>
      <parameter type-id='5208a6d8' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_owner_take_record' mangled-name='ebb_owner_take_record' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_owner_take_record@@EBBALLOC_0.1'>
      <parameter type-id='96766c1e' name='owner'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='82dd2fc4' name='hint'/>
      <parameter type-id='5208a6d8' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/block/region.c' language='LANG_C11'>
    <typedef-decl name='ebb_region' type-id='181f4f59' id='83631890'/>
    <pointer-type-def type-id='83631890' size-in-bits='64' id='43c1c841'/>
    <pointer-type-def type-id='43c1c841' size-in-bits='64' id='150e8071'/>
    <class-decl name='ebb_region' is-struct='yes' visibility='default' is-declaration-only='yes' id='181f4f59'/>
    <function-decl name='ebb_tags_are_used' mangled-name='ebb_tags_are_used' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_tags_are_used@@EBBALLOC_0.1'>
      <return type-id='c894953d'/>
    </function-decl>
    <function-decl name='ebb_region_release' mangled-name='ebb_region_release' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_region_release@@EBBALLOC_0.1'>
      <parameter type-id='43c1c841' name='region'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='ebb_region_current' mangled-name='ebb_region_current' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_region_current@@EBBALLOC_0.1'>
      <return type-id='43c1c841'/>
    </function-decl>
    <function-decl name='ebb_region_tag' mangled-name='ebb_region_tag' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_region_tag@@EBBALLOC_0.1'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='ebb_region_join' mangled-name='ebb_region_join' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_region_join@@EBBALLOC_0.1'>
      <parameter type-id='43c1c841' name='region'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='ebb_region_begin' mangled-name='ebb_region_begin' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_region_begin@@EBBALLOC_0.1'>
      <parameter type-id='80f4b756' name='tag'/>
      <parameter type-id='150e8071' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_region_end' mangled-name='ebb_region_end' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_region_end@@EBBALLOC_0.1'>
      <parameter type-id='43c1c841' name='region'/>
      <return type-id='48b5725f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/block/scope.c' language='LANG_C11'>
    <class-decl name='ebb_scope_options' size-in-bits='192' is-struct='yes' visibility='default' id='b821da2e'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='tag' type-id='80f4b756' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_scope_options' type-id='b821da2e' id='7ba39f05'/>
    <qualified-type-def type-id='7ba39f05' const='yes' id='d79d4955'/>
    <pointer-type-def type-id='d79d4955' size-in-bits='64' id='eb9ab2ed'/>
    <pointer-type-def type-id='bdeba0b8' size-in-bits='64' id='c9833de7'/>
    <pointer-type-def type-id='c9833de7' size-in-bits='64' id='069a49b7'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43447'/>
    <function-decl name='ebb_scope_create' mangled-name='ebb_scope_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_scope_create@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='eb9ab2ed' name='options'/>
      <parameter type-id='069a49b7' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_scope_create_like' mangled-name='ebb_scope_create_like' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_scope_create_like@@EBBALLOC_0.1'>
      <parameter type-id='ac1da5c6' name='model'/>
      <parameter type-id='069a49b7' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_scope_keep_backed' mangled-name='ebb_scope_keep_backed' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_scope_keep_backed@@EBBALLOC_0.1'>
      <parameter type-id='c9833de7' name='scope'/>
      <parameter type-id='c894953d' name='keep'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_scope_keep_for_graph' mangled-name='ebb_scope_keep_for_graph' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_scope_keep_for_graph@@EBBALLOC_0.1'>
      <parameter type-id='c9833de7' name='scope'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_scope_close' mangled-name='ebb_scope_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_scope_close@@EBBALLOC_0.1'>
      <parameter type-id='c9833de7' name='scope'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_scope_id' mangled-name='ebb_scope_id' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_scope_id@@EBBALLOC_0.1'>
      <parameter type-id='ac1da5c6' name='scope'/>
      <return type-id='9c313c2d'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/block/watch.c' language='LANG_C11'>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43448'/>
    <function-decl name='ebb_stream_declare_long_lived' mangled-name='ebb_stream_declare_long_lived' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_stream_declare_long_lived@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_stream_forget' mangled-name='ebb_stream_forget' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_stream_forget@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_watch_stream' mangled-name='ebb_watch_stream' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_watch_stream@@EBBALLOC_0.1'>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_unwatch_stream' mangled-name='ebb_unwatch_stream' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_unwatch_stream@@EBBALLOC_0.1'>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_enter_stream' mangled-name='ebb_enter_stream' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_enter_stream@@EBBALLOC_0.1'>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_leave_stream' mangled-name='ebb_leave_stream' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_leave_stream@@EBBALLOC_0.1'>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_abandon_stream' mangled-name='ebb_abandon_stream' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_abandon_stream@@EBBALLOC_0.1'>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_note_capture' mangled-name='ebb_note_capture' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_note_capture@@EBBALLOC_0.1'>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_owner_set_caching' mangled-name='ebb_owner_set_caching' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_owner_set_caching@@EBBALLOC_0.1'>
      <parameter type-id='96766c1e' name='owner'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/check.c' language='LANG_C11'>
    <function-decl name='ebb_pool_check' mangled-name='ebb_pool_check' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_check@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/free.c' language='LANG_C11'>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43449'/>
    <function-decl name='ebb_free' mangled-name='ebb_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_free@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_free_any_stream' mangled-name='ebb_free_any_stream' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_free_any_stream@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_free_deferred' mangled-name='ebb_free_deferred' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_free_deferred@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_pool_fence_context' mangled-name='ebb_pool_fence_context' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_fence_context@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/inspect.c' language='LANG_C11'>
    <enum-decl name='ebb_block_state' id='10436bbf'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='EBB_BLOCK_LIVE' value='0'/>
      <enumerator name='EBB_BLOCK_FREE' value='1'/>
      <enumerator name='EBB_BLOCK_KEPT' value='2'/>
    </enum-decl>
    <class-decl name='ebb_block_info' size-in-bits='896' is-struct='yes' visibility='default' id='cc1f546f'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='base' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='span_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='device' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='288'>
        <var-decl name='state' type-id='1d40ef23' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='owner' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='stream' type-id='82dd2fc4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='scope_id' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='reservation' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='chunks_base' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='chunks_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='chunk_count' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='pool' type-id='cb8367cf' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_block_info' type-id='cc1f546f' id='ba6c28de'/>
    <typedef-decl name='ebb_block_state' type-id='10436bbf' id='1d40ef23'/>
    <typedef-decl name='ebb_walk_fn' type-id='21ae9315' id='c797c65a'/>
    <pointer-type-def type-id='f076d949' size-in-bits='64' id='21ae9315'/>
    <qualified-type-def type-id='ba6c28de' const='yes' id='7254b3ae'/>
    <pointer-type-def type-id='7254b3ae' size-in-bits='64' id='7f5698cc'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f4344a'/>
    <function-decl name='ebb_pool_walk_scope' mangled-name='ebb_pool_walk_scope' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_walk_scope@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='9c313c2d' name='scope_id'/>
      <parameter type-id='c797c65a' name='fn'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_pool_walk' mangled-name='ebb_pool_walk' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_walk@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='c797c65a' name='fn'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-type size-in-bits='64' id='f076d949'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='7f5698cc'/>
      <return type-id='c894953d'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/observers.c' language='LANG_C11'>
    <enum-decl name='ebb_event_kind' id='52c44993'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='EBB_EVENT_ALLOC' value='1'/>
      <enumerator name='EBB_EVENT_FREE' value='2'/>
      <enumerator name='EBB_EVENT_OUT_OF_MEMORY' value='4'/>
      <enumerator name='EBB_EVENT_MAP' value='8'/>
      <enumerator name='EBB_EVENT_UNMAP' value='16'/>
      <enumerator name='EBB_EVENT_USE' value='32'/>
      <enumerator name='EBB_EVENT_SLEEP' value='64'/>
      <enumerator name='EBB_EVENT_WAKE' value='128'/>
    </enum-decl>
    <class-decl name='ebb_event' size-in-bits='576' is-struct='yes' visibility='default' id='6f85f63b'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='kind' type-id='e23aa7cf' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='device' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='ptr' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='stream' type-id='82dd2fc4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='owner' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='scope_id' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='held_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='any_stream' type-id='c894953d' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_event' type-id='6f85f63b' id='679bbc74'/>
    <typedef-decl name='ebb_event_kind' type-id='52c44993' id='e23aa7cf'/>
    <typedef-decl name='ebb_observer_fn' type-id='c4d01e09' id='b9b8b45b'/>
    <qualified-type-def type-id='679bbc74' const='yes' id='ca0f4fc4'/>
    <pointer-type-def type-id='ca0f4fc4' size-in-bits='64' id='041ad3aa'/>
    <pointer-type-def type-id='b90bc115' size-in-bits='64' id='c4d01e09'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f4344b'/>
    <function-decl name='ebb_pool_add_observer' mangled-name='ebb_pool_add_observer' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_add_observer@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='9c313c2d' name='kinds'/>
      <parameter type-id='b9b8b45b' name='fn'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_pool_remove_observer' mangled-name='ebb_pool_remove_observer' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_remove_observer@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='b9b8b45b' name='fn'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-type size-in-bits='64' id='b90bc115'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='041ad3aa'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/peers.c' language='LANG_C11'>
    <function-decl name='ebb_pool_enable_peer' mangled-name='ebb_pool_enable_peer' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_enable_peer@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='95e97e5e' name='peer_device'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/pool.c' language='LANG_C11'>
    <qualified-type-def type-id='37378f82' const='yes' id='f85a8a52'/>
    <pointer-type-def type-id='f85a8a52' size-in-bits='64' id='6e87fae8'/>
    <function-decl name='ebb_pool_device' mangled-name='ebb_pool_device' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_device@@EBBALLOC_0.1'>
      <parameter type-id='6e87fae8' name='pool'/>
      <return type-id='95e97e5e'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/reclaim/limits.c' language='LANG_C11'>
    <enum-decl name='ebb_bound' id='37e4da08'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='EBB_BOUND_CARD' value='0'/>
      <enumerator name='EBB_BOUND_POOL' value='1'/>
      <enumerator name='EBB_BOUND_OWNER' value='2'/>
      <enumerator name='EBB_BOUND_QUOTA' value='3'/>
    </enum-decl>
    <typedef-decl name='ebb_bound' type-id='37e4da08' id='b95eb68c'/>
    <pointer-type-def type-id='b95eb68c' size-in-bits='64' id='03d7b267'/>
    <function-decl name='ebb_pool_set_limit' mangled-name='ebb_pool_set_limit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_set_limit@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_owner_set_quota' mangled-name='ebb_owner_set_quota' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_owner_set_quota@@EBBALLOC_0.1'>
      <parameter type-id='96766c1e' name='owner'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='c894953d' name='bounds_held'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_owner_find_bound' mangled-name='ebb_owner_find_bound' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_owner_find_bound@@EBBALLOC_0.1'>
      <parameter type-id='96766c1e' name='owner'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='b59d7dce' name='card_free_bytes'/>
      <parameter type-id='03d7b267' name='out'/>
      <parameter type-id='78c01427' name='out_limit'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/reclaim/release.c' language='LANG_C11'>
    <function-decl name='ebb_pool_trim' mangled-name='ebb_pool_trim' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_trim@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_pool_trim_scope' mangled-name='ebb_pool_trim_scope' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_trim_scope@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='9c313c2d' name='scope_id'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_pool_maintain' mangled-name='ebb_pool_maintain' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_maintain@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/reclaim/survey.c' language='LANG_C11'>
    <pointer-type-def type-id='c894953d' size-in-bits='64' id='d8e6b335'/>
    <function-decl name='ebb_pool_has_idle' mangled-name='ebb_pool_has_idle' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_has_idle@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='9c313c2d' name='scope_id'/>
      <parameter type-id='d8e6b335' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/serve/asker.c' language='LANG_C11'>
    <class-decl name='ebb_shortage' size-in-bits='320' is-struct='yes' visibility='default' id='a5d92e58'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='owner' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='missing_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='own_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='others_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_shortage' type-id='a5d92e58' id='11a342d9'/>
    <pointer-type-def type-id='11a342d9' size-in-bits='64' id='6e2d0c9e'/>
    <function-decl name='ebb_describe_shortage' mangled-name='ebb_describe_shortage' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_describe_shortage@@EBBALLOC_0.1'>
      <parameter type-id='6e2d0c9e' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/pool/serve/pressure.c' language='LANG_C11'>
    <typedef-decl name='ebb_pressure_fn' type-id='7fbda70a' id='e3be1c64'/>
    <pointer-type-def type-id='2ef637b8' size-in-bits='64' id='7fbda70a'/>
    <function-decl name='ebb_pool_add_pressure_callback' mangled-name='ebb_pool_add_pressure_callback' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_add_pressure_callback@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='e3be1c64' name='fn'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_pool_remove_pressure_callback' mangled-name='ebb_pool_remove_pressure_callback' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_remove_pressure_callback@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='e3be1c64' name='fn'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-type size-in-bits='64' id='2ef637b8'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='cb8367cf'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='../src/process/describe.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='a84c031d' size-in-bits='2048' id='d1617432'>
      <subrange length='256' type-id='f0981eeb' id='36e5b9fa'/>
    </array-type-def>
    <class-decl name='ebb_device_info' size-in-bits='2304' is-struct='yes' visibility='default' id='0d54acac'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name' type-id='d1617432' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='2112'>
        <var-decl name='total_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='2176'>
        <var-decl name='features' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='2240'>
        <var-decl name='peers' type-id='9c313c2d' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='ebb_driver_info' size-in-bits='192' is-struct='yes' visibility='default' id='bf5b26f8'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='cuda_version' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='device_count' type-id='95e97e5e' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_device_info' type-id='0d54acac' id='36ef2b2f'/>
    <typedef-decl name='ebb_driver_info' type-id='bf5b26f8' id='e034ff23'/>
    <pointer-type-def type-id='a84c031d' size-in-bits='64' id='26a90f95'/>
    <pointer-type-def type-id='36ef2b2f' size-in-bits='64' id='152033fa'/>
    <pointer-type-def type-id='e034ff23' size-in-bits='64' id='c02c9ede'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f4344c'/>
    <function-decl name='ebb_describe_driver' mangled-name='ebb_describe_driver' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_describe_driver@@EBBALLOC_0.1'>
      <parameter type-id='c02c9ede' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_describe_device' mangled-name='ebb_describe_device' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_describe_device@@EBBALLOC_0.1'>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='152033fa' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_pool_sleeping_tag' mangled-name='ebb_pool_sleeping_tag' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_sleeping_tag@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='b59d7dce' name='index'/>
      <parameter type-id='26a90f95' name='name'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_pool_sees_capture' mangled-name='ebb_pool_sees_capture' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_sees_capture@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='c894953d'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/process/foreign.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='b59d7dce' size-in-bits='16384' id='ab947a0c'>
      <subrange length='256' type-id='f0981eeb' id='36e5b9fa'/>
    </array-type-def>
    <class-decl name='ebb_foreign_stats' size-in-bits='16768' is-struct='yes' visibility='default' id='84a951f3'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='foreign_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='peak_foreign_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='need_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='peak_held_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='foreign_share_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='owner_share_bytes' type-id='ab947a0c' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_foreign_stats' type-id='84a951f3' id='2143adf0'/>
    <pointer-type-def type-id='2143adf0' size-in-bits='64' id='1d97fef3'/>
    <function-decl name='ebb_device_foreign_stats' mangled-name='ebb_device_foreign_stats' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_device_foreign_stats@@EBBALLOC_0.1'>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='1d97fef3' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/process/neighbours.c' language='LANG_C11'>
    <enum-decl name='ebb_neighbour_state' id='7bcb7361'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='EBB_NEIGHBOUR_ANSWERED' value='0'/>
      <enumerator name='EBB_NEIGHBOUR_STOPPED' value='1'/>
      <enumerator name='EBB_NEIGHBOUR_SILENT' value='2'/>
    </enum-decl>
    <class-decl name='ebb_neighbour' size-in-bits='640' is-struct='yes' visibility='default' id='5177d1d4'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='pid' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='state' type-id='1dd4fa2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='live_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='need_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='held_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='asleep_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='host_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='card_used_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='owner_count' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='owners' type-id='9cdc9ab2' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='ebb_neighbour_owner' size-in-bits='320' is-struct='yes' visibility='default' id='53374cd8'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='live_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='need_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='asleep_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='host_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_neighbour' type-id='5177d1d4' id='8b90ff67'/>
    <typedef-decl name='ebb_neighbour_fn' type-id='68b92f00' id='a09cdd2c'/>
    <typedef-decl name='ebb_neighbour_owner' type-id='53374cd8' id='c676ddff'/>
    <typedef-decl name='ebb_neighbour_state' type-id='7bcb7361' id='1dd4fa2d'/>
    <qualified-type-def type-id='8b90ff67' const='yes' id='82b72737'/>
    <pointer-type-def type-id='82b72737' size-in-bits='64' id='e35292a7'/>
    <qualified-type-def type-id='c676ddff' const='yes' id='a1759c2f'/>
    <pointer-type-def type-id='a1759c2f' size-in-bits='64' id='31249bdf'/>
    <qualified-type-def type-id='31249bdf' const='yes' id='b120f1ec'/>
    <pointer-type-def type-id='b120f1ec' size-in-bits='64' id='9cdc9ab2'/>
    <pointer-type-def type-id='928b2876' size-in-bits='64' id='68b92f00'/>
    <function-decl name='ebb_neighbours_visit' mangled-name='ebb_neighbours_visit' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_neighbours_visit@@EBBALLOC_0.1'>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='a09cdd2c' name='fn'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_neighbour_trim' mangled-name='ebb_neighbour_trim' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_neighbour_trim@@EBBALLOC_0.1'>
      <parameter type-id='95e97e5e' name='pid'/>
      <parameter type-id='78c01427' name='released_bytes'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-type size-in-bits='64' id='928b2876'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='e35292a7'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='../src/process/options.c' language='LANG_C11'>
    <function-decl name='ebb_read_switch' mangled-name='ebb_read_switch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_read_switch@@EBBALLOC_0.1'>
      <parameter type-id='80f4b756' name='name'/>
      <parameter type-id='d8e6b335' name='value'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/process/peers.c' language='LANG_C11'>
    <function-decl name='ebb_connect_device_pools' mangled-name='ebb_connect_device_pools' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_connect_device_pools@@EBBALLOC_0.1'>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/process/process.c' language='LANG_C11'>
    <class-decl name='ebb_pool_options' size-in-bits='576' is-struct='yes' visibility='default' id='22e6a4b6'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='driver' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='limit_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='chunk_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='release_delay_ms' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='wait_timeout_ms' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='spill_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='source' type-id='cd68f5e9' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='ebb_source' size-in-bits='448' is-struct='yes' visibility='default' id='84cdb85c'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='context' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='acquire' type-id='4abec36c' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='release' type-id='1f6ac5aa' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='segment_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='no_split' type-id='c894953d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='charged_to' type-id='96766c1e' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_pool_fn' type-id='de275f48' id='12708dc7'/>
    <typedef-decl name='ebb_pool_options' type-id='22e6a4b6' id='b347cbb3'/>
    <typedef-decl name='ebb_source' type-id='84cdb85c' id='220a9ca9'/>
    <qualified-type-def type-id='b347cbb3' const='yes' id='927b4f43'/>
    <pointer-type-def type-id='927b4f43' size-in-bits='64' id='011e024b'/>
    <qualified-type-def type-id='220a9ca9' const='yes' id='56dac839'/>
    <pointer-type-def type-id='56dac839' size-in-bits='64' id='cd68f5e9'/>
    <pointer-type-def type-id='ba6c28de' size-in-bits='64' id='351f54b7'/>
    <pointer-type-def type-id='cb8367cf' size-in-bits='64' id='44dc8d7f'/>
    <pointer-type-def type-id='95e97e5e' size-in-bits='64' id='7292109c'/>
    <pointer-type-def type-id='ac5db95e' size-in-bits='64' id='de275f48'/>
    <pointer-type-def type-id='65c9a2a8' size-in-bits='64' id='1f6ac5aa'/>
    <pointer-type-def type-id='c3502b0a' size-in-bits='64' id='4abec36c'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f4344d'/>
    <function-decl name='ebb_pool_create' mangled-name='ebb_pool_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_create@@EBBALLOC_0.1'>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='011e024b' name='options'/>
      <parameter type-id='44dc8d7f' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_pool_destroy' mangled-name='ebb_pool_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_pool_destroy@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_configure' mangled-name='ebb_configure' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_configure@@EBBALLOC_0.1'>
      <parameter type-id='011e024b' name='options'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_device_count' mangled-name='ebb_device_count' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_device_count@@EBBALLOC_0.1'>
      <parameter type-id='7292109c' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_current_device' mangled-name='ebb_current_device' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_current_device@@EBBALLOC_0.1'>
      <parameter type-id='7292109c' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_device_pool_if_any' mangled-name='ebb_device_pool_if_any' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_device_pool_if_any@@EBBALLOC_0.1'>
      <parameter type-id='95e97e5e' name='device'/>
      <return type-id='cb8367cf'/>
    </function-decl>
    <function-decl name='ebb_device_pool' mangled-name='ebb_device_pool' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_device_pool@@EBBALLOC_0.1'>
      <parameter type-id='95e97e5e' name='device'/>
      <parameter type-id='44dc8d7f' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_watch_device_pools' mangled-name='ebb_watch_device_pools' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_watch_device_pools@@EBBALLOC_0.1'>
      <parameter type-id='12708dc7' name='fn'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_shutdown_device' mangled-name='ebb_shutdown_device' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_shutdown_device@@EBBALLOC_0.1'>
      <parameter type-id='95e97e5e' name='device'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_shutdown' mangled-name='ebb_shutdown' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_shutdown@@EBBALLOC_0.1'>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_lookup' mangled-name='ebb_lookup' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_lookup@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='351f54b7' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-type size-in-bits='64' id='ac5db95e'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='cb8367cf'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='65c9a2a8'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='c3502b0a'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='82dd2fc4'/>
      <return type-id='eaa32e2f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='../src/process/trace_output.c' language='LANG_C11'>
    <function-decl name='ebb_trace_clear' mangled-name='ebb_trace_clear' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_trace_clear@@EBBALLOC_0.1'>
      <parameter type-id='80f4b756' name='path'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/share/export.c' language='LANG_C11'>
    <class-decl name='ebb_ticket' size-in-bits='2048' is-struct='yes' visibility='default' id='09526109'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='bytes' type-id='f411cbcf' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_export' type-id='3c906437' id='81e159ca'/>
    <typedef-decl name='ebb_lost_import_fn' type-id='8102f025' id='f9b11bb3'/>
    <typedef-decl name='ebb_ticket' type-id='09526109' id='f2e9ae58'/>
    <type-decl name='unsigned char' size-in-bits='8' id='002ac4a6'/>
    <array-type-def dimensions='1' type-id='002ac4a6' size-in-bits='2048' id='f411cbcf'>
      <subrange length='256' type-id='f0981eeb' id='36e5b9fa'/>
    </array-type-def>
    <pointer-type-def type-id='81e159ca' size-in-bits='64' id='2cb8c68f'/>
    <pointer-type-def type-id='2cb8c68f' size-in-bits='64' id='0be0b5bf'/>
    <pointer-type-def type-id='f2e9ae58' size-in-bits='64' id='14c6ed81'/>
    <pointer-type-def type-id='fda39aa9' size-in-bits='64' id='8102f025'/>
    <class-decl name='ebb_pool' is-struct='yes' visibility='default' is-declaration-only='yes' id='b04e3a28'/>
    <function-decl name='ebb_export_open' mangled-name='ebb_export_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_export_open@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='9c313c2d' name='flags'/>
      <parameter type-id='14c6ed81' name='ticket'/>
      <parameter type-id='0be0b5bf' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_export_watch' mangled-name='ebb_export_watch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_export_watch@@EBBALLOC_0.1'>
      <parameter type-id='2cb8c68f' name='offer'/>
      <parameter type-id='f9b11bb3' name='fn'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_export_close' mangled-name='ebb_export_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_export_close@@EBBALLOC_0.1'>
      <parameter type-id='2cb8c68f' name='offer'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <class-decl name='ebb_export' is-struct='yes' visibility='default' is-declaration-only='yes' id='3c906437'/>
    <function-type size-in-bits='64' id='fda39aa9'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='80f4b756'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='../src/share/import.c' language='LANG_C11'>
    <class-decl name='ebb_import_info' size-in-bits='320' is-struct='yes' visibility='default' id='7d96a265'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='ptr' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='base' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='mapped_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='ebb_import_options' size-in-bits='256' is-struct='yes' visibility='default' id='370a1a85'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='timeout_ms' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='label' type-id='80f4b756' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_import' type-id='b7fc2c38' id='7ae16511'/>
    <typedef-decl name='ebb_import_info' type-id='7d96a265' id='394e8d52'/>
    <typedef-decl name='ebb_import_options' type-id='370a1a85' id='1807efe4'/>
    <qualified-type-def type-id='7ae16511' const='yes' id='52a6af21'/>
    <pointer-type-def type-id='52a6af21' size-in-bits='64' id='27658e51'/>
    <qualified-type-def type-id='1807efe4' const='yes' id='a649be34'/>
    <pointer-type-def type-id='a649be34' size-in-bits='64' id='e416493a'/>
    <qualified-type-def type-id='f2e9ae58' const='yes' id='4f966388'/>
    <pointer-type-def type-id='4f966388' size-in-bits='64' id='ebbed806'/>
    <pointer-type-def type-id='7ae16511' size-in-bits='64' id='b46dbb2e'/>
    <pointer-type-def type-id='b46dbb2e' size-in-bits='64' id='0cbd674c'/>
    <pointer-type-def type-id='394e8d52' size-in-bits='64' id='fcf65dc5'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f4344e'/>
    <class-decl name='ebb_pool' is-struct='yes' visibility='default' is-declaration-only='yes' id='b04e3a29'/>
    <class-decl name='ebb_import' is-struct='yes' visibility='default' is-declaration-only='yes' id='b7fc2c38'/>
    <function-decl name='ebb_import_open' mangled-name='ebb_import_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_import_open@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='ebbed806' name='ticket'/>
      <parameter type-id='e416493a' name='options'/>
      <parameter type-id='0cbd674c' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_import_describe' mangled-name='ebb_import_describe' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_import_describe@@EBBALLOC_0.1'>
      <parameter type-id='27658e51' name='import'/>
      <parameter type-id='fcf65dc5' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_import_enable_peer' mangled-name='ebb_import_enable_peer' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_import_enable_peer@@EBBALLOC_0.1'>
      <parameter type-id='b46dbb2e' name='import'/>
      <parameter type-id='95e97e5e' name='peer_device'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_import_close' mangled-name='ebb_import_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_import_close@@EBBALLOC_0.1'>
      <parameter type-id='b46dbb2e' name='import'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/symmetric/arena.c' language='LANG_C11'>
    <class-decl name='ebb_arena_options' size-in-bits='256' is-struct='yes' visibility='default' id='f350a4d1'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='segment_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='release_delay_ms' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='ebb_arena_stats' size-in-bits='384' is-struct='yes' visibility='default' id='3be63c48'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='live_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='held_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='segment_count' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='peer_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='imports' type-id='9c313c2d' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_arena' type-id='59e2f1ac' id='b35813e3'/>
    <typedef-decl name='ebb_arena_options' type-id='f350a4d1' id='049a8e2a'/>
    <typedef-decl name='ebb_arena_stats' type-id='3be63c48' id='c89639ff'/>
    <qualified-type-def type-id='049a8e2a' const='yes' id='4ebb805a'/>
    <pointer-type-def type-id='4ebb805a' size-in-bits='64' id='612b3050'/>
    <pointer-type-def type-id='b35813e3' size-in-bits='64' id='fe9b897a'/>
    <pointer-type-def type-id='fe9b897a' size-in-bits='64' id='1ed928f0'/>
    <pointer-type-def type-id='c89639ff' size-in-bits='64' id='a981e3de'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f4344f'/>
    <class-decl name='ebb_pool' is-struct='yes' visibility='default' is-declaration-only='yes' id='b04e3a2a'/>
    <function-decl name='ebb_arena_alloc' mangled-name='ebb_arena_alloc' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_arena_alloc@@EBBALLOC_0.1'>
      <parameter type-id='fe9b897a' name='arena'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='9c313c2d' name='flags'/>
      <parameter type-id='63e171df' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_arena_free' mangled-name='ebb_arena_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_arena_free@@EBBALLOC_0.1'>
      <parameter type-id='fe9b897a' name='arena'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_arena_trim' mangled-name='ebb_arena_trim' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_arena_trim@@EBBALLOC_0.1'>
      <parameter type-id='fe9b897a' name='arena'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_arena_describe' mangled-name='ebb_arena_describe' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_arena_describe@@EBBALLOC_0.1'>
      <parameter type-id='fe9b897a' name='arena'/>
      <parameter type-id='a981e3de' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_arena_create' mangled-name='ebb_arena_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_arena_create@@EBBALLOC_0.1'>
      <parameter type-id='cb8367cf' name='pool'/>
      <parameter type-id='612b3050' name='options'/>
      <parameter type-id='1ed928f0' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_arena_destroy' mangled-name='ebb_arena_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_arena_destroy@@EBBALLOC_0.1'>
      <parameter type-id='fe9b897a' name='arena'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <class-decl name='ebb_arena' is-struct='yes' visibility='default' is-declaration-only='yes' id='59e2f1ac'/>
  </abi-instr>
  <abi-instr address-size='64' path='../src/symmetric/heap.c' language='LANG_C11'>
    <type-decl name='long int' size-in-bits='64' id='95e97e5f'/>
    <class-decl name='ebb_heap_info' size-in-bits='320' is-struct='yes' visibility='default' id='db16c3f8'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='rank' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='size' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='base' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='stride' type-id='fc84bffe' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='window' type-id='909d1049' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='ebb_heap_options' size-in-bits='192' is-struct='yes' visibility='default' id='a54671da'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='max_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='pad_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_heap' type-id='886e8b13' id='c374be5a'/>
    <typedef-decl name='ebb_heap_info' type-id='db16c3f8' id='a23c090b'/>
    <typedef-decl name='ebb_heap_options' type-id='a54671da' id='78ce0ffb'/>
    <typedef-decl name='ebb_team' type-id='0ff8bd00' id='3bea8c6d'/>
    <typedef-decl name='ebb_window' type-id='0a57bc61' id='0dda2fc0'/>
    <typedef-decl name='ptrdiff_t' type-id='95e97e5f' id='fc84bffe'/>
    <qualified-type-def type-id='c374be5a' const='yes' id='ec53cfea'/>
    <pointer-type-def type-id='ec53cfea' size-in-bits='64' id='c7f00b40'/>
    <qualified-type-def type-id='78ce0ffb' const='yes' id='f3748c4b'/>
    <pointer-type-def type-id='f3748c4b' size-in-bits='64' id='a178fcb3'/>
    <pointer-type-def type-id='c374be5a' size-in-bits='64' id='23180ff3'/>
    <pointer-type-def type-id='23180ff3' size-in-bits='64' id='17e0f29b'/>
    <pointer-type-def type-id='a23c090b' size-in-bits='64' id='dcdb61be'/>
    <pointer-type-def type-id='3bea8c6d' size-in-bits='64' id='2d741116'/>
    <pointer-type-def type-id='0dda2fc0' size-in-bits='64' id='909d1049'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43450'/>
    <class-decl name='ebb_heap' is-struct='yes' visibility='default' is-declaration-only='yes' id='886e8b13'/>
    <function-decl name='ebb_heap_alloc' mangled-name='ebb_heap_alloc' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_heap_alloc@@EBBALLOC_0.1'>
      <parameter type-id='23180ff3' name='heap'/>
      <parameter type-id='b59d7dce' name='bytes'/>
      <parameter type-id='63e171df' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_heap_multicast' mangled-name='ebb_heap_multicast' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_heap_multicast@@EBBALLOC_0.1'>
      <parameter type-id='c7f00b40' name='heap'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='63e171df' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_heap_free' mangled-name='ebb_heap_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_heap_free@@EBBALLOC_0.1'>
      <parameter type-id='23180ff3' name='heap'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_heap_trim' mangled-name='ebb_heap_trim' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_heap_trim@@EBBALLOC_0.1'>
      <parameter type-id='23180ff3' name='heap'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_heap_create' mangled-name='ebb_heap_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_heap_create@@EBBALLOC_0.1'>
      <parameter type-id='2d741116' name='team'/>
      <parameter type-id='a178fcb3' name='options'/>
      <parameter type-id='17e0f29b' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_heap_destroy' mangled-name='ebb_heap_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_heap_destroy@@EBBALLOC_0.1'>
      <parameter type-id='23180ff3' name='heap'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_heap_describe' mangled-name='ebb_heap_describe' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_heap_describe@@EBBALLOC_0.1'>
      <parameter type-id='c7f00b40' name='heap'/>
      <parameter type-id='dcdb61be' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <class-decl name='ebb_team' is-struct='yes' visibility='default' is-declaration-only='yes' id='0ff8bd00'/>
    <class-decl name='ebb_window' is-struct='yes' visibility='default' is-declaration-only='yes' id='0a57bc61'/>
  </abi-instr>
  <abi-instr address-size='64' path='../src/symmetric/multicast.c' language='LANG_C11'>
    <function-decl name='ebb_team_check_multicast' mangled-name='ebb_team_check_multicast' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_team_check_multicast@@EBBALLOC_0.1'>
      <parameter type-id='2d741116' name='team'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/symmetric/returns.c' language='LANG_C11'>
    <function-decl name='ebb_arena_wait_unused' mangled-name='ebb_arena_wait_unused' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_arena_wait_unused@@EBBALLOC_0.1'>
      <parameter type-id='fe9b897a' name='arena'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='9c313c2d' name='timeout_ms'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/symmetric/signal.c' language='LANG_C11'>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43451'/>
    <function-decl name='ebb_barrier' mangled-name='ebb_barrier' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_barrier@@EBBALLOC_0.1'>
      <parameter type-id='909d1049' name='window'/>
      <parameter type-id='95e97e5e' name='channel'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <parameter type-id='9c313c2d' name='timeout_ms'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_signal' mangled-name='ebb_signal' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_signal@@EBBALLOC_0.1'>
      <parameter type-id='909d1049' name='window'/>
      <parameter type-id='95e97e5e' name='peer'/>
      <parameter type-id='95e97e5e' name='channel'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <parameter type-id='9c313c2d' name='timeout_ms'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_wait_signal' mangled-name='ebb_wait_signal' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_wait_signal@@EBBALLOC_0.1'>
      <parameter type-id='909d1049' name='window'/>
      <parameter type-id='95e97e5e' name='peer'/>
      <parameter type-id='95e97e5e' name='channel'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <parameter type-id='9c313c2d' name='timeout_ms'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/symmetric/team.c' language='LANG_C11'>
    <class-decl name='ebb_team_options' size-in-bits='384' is-struct='yes' visibility='default' id='88b0f69d'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='rank' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='size' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='all_gather' type-id='f79576c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='context' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='timeout_ms' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_all_gather_fn' type-id='48c085c1' id='f79576c4'/>
    <typedef-decl name='ebb_team_options' type-id='88b0f69d' id='cd748c18'/>
    <qualified-type-def type-id='cd748c18' const='yes' id='07cd3c28'/>
    <pointer-type-def type-id='07cd3c28' size-in-bits='64' id='4a157726'/>
    <pointer-type-def type-id='2d741116' size-in-bits='64' id='c9b72174'/>
    <pointer-type-def type-id='f4d39f5d' size-in-bits='64' id='48c085c1'/>
    <function-decl name='ebb_team_check' mangled-name='ebb_team_check' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_team_check@@EBBALLOC_0.1'>
      <parameter type-id='2d741116' name='team'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_team_sync' mangled-name='ebb_team_sync' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_team_sync@@EBBALLOC_0.1'>
      <parameter type-id='2d741116' name='team'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_team_create' mangled-name='ebb_team_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_team_create@@EBBALLOC_0.1'>
      <parameter type-id='fe9b897a' name='arena'/>
      <parameter type-id='4a157726' name='options'/>
      <parameter type-id='c9b72174' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_team_destroy' mangled-name='ebb_team_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_team_destroy@@EBBALLOC_0.1'>
      <parameter type-id='2d741116' name='team'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-type size-in-bits='64' id='f4d39f5d'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='9c313c2d'/>
      <return type-id='11a4b126'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='../src/symmetric/window.c' language='LANG_C11'>
    <class-decl name='ebb_window_info' size-in-bits='640' is-struct='yes' visibility='default' id='ffdd1422'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='rank' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='size' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='offset' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='peers' type-id='7acd98a2' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='device_peers' type-id='7acd98a2' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='pad_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='pads' type-id='7acd98a2' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='device_pads' type-id='7acd98a2' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='multicast' type-id='eaa32e2f' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='ebb_window_options' size-in-bits='192' is-struct='yes' visibility='default' id='3da93b74'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='pad_bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ebb_window_info' type-id='ffdd1422' id='75e196bd'/>
    <typedef-decl name='ebb_window_options' type-id='3da93b74' id='4713ef5d'/>
    <qualified-type-def type-id='0dda2fc0' const='yes' id='5c7a88f0'/>
    <pointer-type-def type-id='5c7a88f0' size-in-bits='64' id='6ee56f2e'/>
    <qualified-type-def type-id='4713ef5d' const='yes' id='e45fa24d'/>
    <pointer-type-def type-id='e45fa24d' size-in-bits='64' id='e98ca825'/>
    <pointer-type-def type-id='909d1049' size-in-bits='64' id='0a40cbd9'/>
    <pointer-type-def type-id='75e196bd' size-in-bits='64' id='a5935700'/>
    <qualified-type-def type-id='eaa32e2f' const='yes' id='83be723c'/>
    <pointer-type-def type-id='83be723c' size-in-bits='64' id='7acd98a2'/>
    <class-decl name='CUstream_st' is-struct='yes' visibility='default' is-declaration-only='yes' id='20f43452'/>
    <function-decl name='ebb_window_close' mangled-name='ebb_window_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_window_close@@EBBALLOC_0.1'>
      <parameter type-id='909d1049' name='window'/>
      <parameter type-id='82dd2fc4' name='stream'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_rendezvous' mangled-name='ebb_rendezvous' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_rendezvous@@EBBALLOC_0.1'>
      <parameter type-id='2d741116' name='team'/>
      <parameter type-id='eaa32e2f' name='ptr'/>
      <parameter type-id='e98ca825' name='options'/>
      <parameter type-id='0a40cbd9' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_window_upload' mangled-name='ebb_window_upload' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_window_upload@@EBBALLOC_0.1'>
      <parameter type-id='909d1049' name='window'/>
      <return type-id='11a4b126'/>
    </function-decl>
    <function-decl name='ebb_window_describe' mangled-name='ebb_window_describe' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='ebb_window_describe@@EBBALLOC_0.1'>
      <parameter type-id='6ee56f2e' name='window'/>
      <parameter type-id='a5935700' name='out'/>
      <return type-id='11a4b126'/>
    </function-decl>
  </abi-instr>
</abi-corpus>
