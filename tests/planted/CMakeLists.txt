# Faults in the core, one at a time, which `ubep verify` or the suite of routes must catch.
if(NOT TARGET ubep)
  return()
endif()

if(UBEP_SANITIZE) # which would report what the faults lead to
  return()
endif()

include(plant.cmake)

plant(no_release_of_rows wire.h "lane_release(round->lane);" "{}")
plant(no_release_of_offsets dispatch.h "lane_release(lane);" "")
plant(no_release_of_wipes combine.h "lane_release(round->lane);" "")
plant(no_acquire_of_rows wire.h "lane_acquire(round->lane); /*" "/*")
plant(no_acquire_of_credit counts.h "lane_acquire(round->lane);" "")
plant(no_acquire_of_offsets dispatch.h "lane_acquire(lane); /* pairs" "/*")
plant(no_acquire_before_barrier dispatch.h "lane_acquire(lane); /* the counts" "/*")
plant(no_acquire_of_returns combine.h "lane_acquire(round->lane);" "")
plant(no_release_of_counts dispatch.h "lane_release_settled(round->lane);" "{}")
plant(no_release_of_returns combine.h "if (stops && places.count)" "if (false)")
plant(no_release_of_late_credit counts.h "lane_release_settled(round->lane);" "")
plant(no_barrier_before_counts dispatch.h "bool have_met = ub_barrier(round);"
  "ub_count_rows(round, &routes, roles); return ub_send_counts(round, roles); bool have_met;")
plant(blocks_wider_than_atomic layout.c
  "block = {layout->shape.rows.atomic_bytes," "block = {2 * layout->shape.rows.atomic_bytes,")
plant(one_buffer_too_few counts.h "credit + UB_BUFFERS >" "credit + UB_BUFFERS + 1 >")
plant(no_credit_from_combine counts.h "places.count == 0 ||" "true ||")
plant(credit_of_32_bits counts.h
  "= round->state->epochs[UB_COMBINE_SEND];" "= (uint32_t)round->state->epochs[UB_COMBINE_SEND];")
plant(offsets_cleared_early dispatch.h "return ub_take_rows(round, &receiver, true);"
  "bool ok = ub_take_rows(round, &receiver, true);
   if (lane_index(round->lane) == 0)
       *UB_ROUTING(round, uint32_t, totals) = 0;
   return ok;")
plant(no_acquire_of_early_offsets dispatch.h "lane_acquire(round->lane);" "")
plant(flag_without_epoch wire.h "!ub_is_stamped(round, lane_load(round->lane, place->signal_at))"
  "!lane_load(round->lane, place->signal_at)")
plant(no_wipe_of_cells wire.h "lane_clear(round->lane, place->signal_at, signal);" "{}")
plant(no_wipe_of_count_flags combine.h
  "lane_store(round->lane, round->rank->index," "(void)(round->lane, round->rank->index,")
plant(checksum_of_first_bytes wire.h
  "sum += ub_mix(" "sum += 8 * (uint32_t)i % format->block.bytes ? 0 : ub_mix(")
plant(checksum_without_epoch wire.h "ub_mix(round->epoch + 1)" "ub_mix(1)")
plant(sentinel_in_plain_rows wire.h "lane_put_blocks(lane, place->peer, place->at, wire, format->wire);"
  "if (sync == UB_SYNC_SENTINEL)
       lane_put(lane, place->peer, place->at, &(ub_format){.body = format->wire}, wire, NULL);
   else
       lane_put_blocks(lane, place->peer, place->at, wire, format->wire);")
plant(sentinel_without_escape wire.h "ub_escape(round, format, wire);"
  "wire[ub_units_of(format).last] = 0;")
plant(sentinel_without_refill wire.h
  "lane_clear(round->lane, place->at, format->wire);" "")

# Choosing replicas by a batch's counts.
plant(choice_no_meeting_before_routing protocol.h "if (!path.by_token) /* the token" "if (false) /* the token")
plant(choice_differs_by_lane picks.h "UB_CHOICE(round, int32_t, ends), id, token)"
  "UB_CHOICE(round, int32_t, ends), id, token + lane_index(round->lane))")
plant(choice_excluded_gets_counts replica_choice.h "if (!ub_is_excluded(round, peer))
            thread_store_words(round->lane, peer," "thread_store_words(round->lane, peer,")
plant(choice_excluded_owes_sums replica_choice.h "if (ok && !ub_is_excluded(round, peer))" "if (ok)")

# The token schedules: one for each fence, meeting and wipe.
plant(token_no_acquire_of_credit token_send.h "lane_acquire(lane);" "{}")
plant(token_no_wait_for_credit token_send.h "!needs_credit || ub_await" "true || ub_await")
plant(token_no_release_of_rows token_send.h "workgroup_release(round->lane);"
  "workgroup_meet(round->lane, true);")
plant(token_release_of_one_lane token_send.h "workgroup_release(round->lane);"
  "{ lane_release(round->lane); workgroup_meet(round->lane, true); }")
plant(token_no_release_of_counts token_send.h "lane_release_settled(lane);" "")
plant(token_no_barrier_before_counts token_send.h "!ub_workgroups_meet(round)" "false")
plant(token_no_meeting_for_targets token_send.h "workgroup_meet(lane, true); /* for the" "/*")
plant(picks_in_one_cell token_send.h "route->position) +" "route->position) + 0 *")
plant(token_no_acquire_of_counts token_receive.h "if (ub_lane_has_part(round, words))" "if (false)")
plant(token_no_acquire_of_metadata token_receive.h "lane_acquire(round->lane); /* pairs" "{} /*")
plant(token_no_meeting_between_tiles token_receive.h "if (done > 0 || by" "if (by")
plant(token_metadata_trusts_one_word round.h "are_all_here &= ub_is" "are_all_here &= i || ub_is")
plant(token_no_release_of_results token_combine.h "workgroup_release(lane);"
  "workgroup_meet(lane, true);")
plant(token_no_release_of_results_in_place token_combine.h
  "lane_release_settled(lane); /* of all results" "{} /*")
plant(token_no_release_of_all_results token_combine.h
  "is_in_place ? lane_release(lane) : lane_release_settled(lane);" "")
plant(token_no_acquire_of_results token_combine.h "lane_acquire(round->lane);" "{}")
plant(token_no_barrier_before_flags token_combine.h "(stops && !is_in_place) ||" "")
plant(token_no_barrier_after_wipes token_combine.h "|| ub_ends_period(round))" ")")
plant(token_no_barrier_before_wipes token_combine.h "!ub_workgroups_meet(&round)) /*" "false) /*")
plant(token_no_meeting_before_sums token_combine.h
  "workgroup_meet(lane, true); /* no lane still reads the tables" "/*")
plant(token_no_wipe_of_metadata token_combine.h "if (ub_ends_period(round))" "if (false)")
plant(token_no_wipe_of_flags token_combine.h "if (!ub_ends_period(&round))" "if (true)")

# The queue: one for each fence, meeting, wait and credit.
plant(queue_no_release_of_step queue.h "workgroup_release(round->lane);"
  "workgroup_meet(round->lane, true);")
plant(queue_release_of_one_lane queue.h "workgroup_release(round->lane);"
  "lane_release(round->lane); workgroup_meet(round->lane, true);")
plant(queue_signal_of_one_lane queue.h "workgroup_release(round->lane);" "lane_release(round->lane);")
plant(queue_no_acquire_of_step queue.h "lane_acquire(round->lane); /* pairs" "{} /*")
plant(queue_no_meeting_after_wait queue.h "return workgroup_meet(round->lane, ok);" "return ok;")
plant(queue_one_word_for_all_channels queue.h
  "workgroup_index(round->lane) * round->layout->shape.ranks + peer" "peer")
plant(queue_steps_start_again queue.h "round->state->queue_steps + " "")
plant(queue_one_place_too_few queue.h "step % UB_QUEUE_DEPTH" "step % (UB_QUEUE_DEPTH - 1)")
plant(queue_one_set_of_handshakes queue.h "number % 2 *" "0 *")
plant(queue_no_release_of_handshake queue.h "lane_release(lane);" "")
plant(queue_no_acquire_of_handshake queue.h "lane_acquire(lane);" "{}")
plant(queue_no_wait_for_handshake queue.h "UB_HANDSHAKE_NUMBER), number, ok)"
  "UB_HANDSHAKE_NUMBER), call % 8 == 4 ? 0 : number, ok)")
plant(queue_no_meeting_after_handshake queue.h "ok = workgroup_meet(lane, ok);" "")

plant(route_no_meeting_after_clearing route.h "tile);\n        workgroup_meet(lane, true);\n        if (!w"
  "tile);\n        if (!w")
plant(route_no_meeting_after_tally route.h "if (!workgroup_meet(lane," "if (!((void)lane,")
plant(route_no_meeting_after_prefixes route.h "workgroup_meet(lane, true);\n            ub_number_picks"
  "ub_number_picks")
plant(route_no_meeting_after_numbering route.h "workgroup_meet(lane, true);\n        }" "}")
plant(route_no_meeting_before_summing route.h "workgroup_meet(round->lane, true);\n    ub_sum_counts"
  "ub_sum_counts")
plant(route_no_barrier_after_listing route.h "!ub_workgroups_meet(round) || !ub_hand" "!ub_hand")
plant(route_no_handshake_after_listing route.h "!ub_handshake(round, UB_FOR_LISTS)"
  "(round->state->handshakes++, false)")
plant(route_no_meeting_after_batches route.h "workgroup_meet(round->lane, true);\n    UB_ROLLED" "")
plant(route_no_barrier_after_lists route.h "!ub_workgroups_meet(round)) /* all lists" "false) /*")
plant(route_no_meeting_before_marks route.h "workgroup_meet(round->lane, true); /* before any" "/*")

plant(stream_no_wait_to_stage stream.h "step >= UB_QUEUE_DEPTH && !ub_await" "false && !ub_await")
plant(stream_first_reuse_is_free stream.h "step >= UB_QUEUE_DEPTH && !ub_await"
  "step > UB_QUEUE_DEPTH && !ub_await")
plant(stream_credit_of_the_wrong_readers stream.h "{step - UB_QUEUE_DEPTH, false}"
  "{step - UB_QUEUE_DEPTH, true}")
plant(stream_no_credit_for_rows stream.h "sources.step + UB_QUEUE_DEPTH < ub_header_of(round)->steps"
  "false")
plant(stream_too_much_credit_for_rows stream.h "sources, sources.step + UB_QUEUE_DEPTH);"
  "sources, sources.step + UB_QUEUE_DEPTH + 1);")
plant(stream_credit_before_loading stream.h "ub_count_step(round, sources.step, false);"
  "ub_count_step(round, sources.step, false);
   if (sources.step + UB_QUEUE_DEPTH < ub_header_of(round)->steps)
       ub_signal_step(round, layout->queue.credits, sources, sources.step + UB_QUEUE_DEPTH);")
plant(stream_no_wait_for_rows stream.h "!ub_await_step(round, layout->queue.flags, sources, sources.step)"
  "false")
plant(stream_no_wait_to_return stream.h "sources.step >= UB_QUEUE_DEPTH &&" "false &&")
plant(stream_first_return_is_free stream.h "sources.step >= UB_QUEUE_DEPTH &&"
  "sources.step > UB_QUEUE_DEPTH &&")
plant(stream_no_credit_for_results stream.h "next_reached.step < ub_header_of(round)->steps" "false")
plant(stream_too_much_credit_for_results stream.h "next_reached, next_reached.step);"
  "next_reached, next_reached.step + 1);")
plant(stream_credit_for_the_wrong_writers stream.h "next_reached, next_reached.step);"
  "reached, next_reached.step);")
plant(stream_no_wait_for_results stream.h "!ub_await_step(round, layout->queue.flags, reached, step)"
  "false")
plant(stream_weight_without_step stream.h "word >> 32 == (uint32_t)ub_step_number(round, step)"
  "word >> 32")
plant(stream_no_meeting_before_counting stream.h
  "workgroup_meet(lane, true); /* no lane still reads the last step's" "/*")
plant(stream_no_meeting_after_counting stream.h "    }\n    workgroup_meet(lane, true);\n" "}")
plant(stream_no_meeting_between_rows stream.h
  "workgroup_meet(round->lane, true); /* no lane still reads the last rows'" "{} /*")
plant(stream_no_meeting_before_rows stream.h "workgroup_meet(round->lane, true);\n        ub_deliver"
  "ub_deliver")
plant(stream_no_meeting_between_results stream.h
  "workgroup_meet(round->lane, true); /* no lane still reads the last results'" "{} /*")
plant(stream_no_meeting_before_results stream.h "workgroup_meet(round->lane, true);\n        ub_move"
  "ub_move")

# What else a caller gets from routes and layers.
plant(count_without_padding route.h "rows += ub_padded_rows(round, " "rows += (")
plant(route_without_weights stream.h "arrivals->weights[pick.index] = pick.weight;"
  "arrivals->weights[pick.index] = 1;")
plant(route_without_tile_padding stream.h "is_dispatch && ub_has_tiled_scales(&round)" "false")
plant(loads_all_in_one_layer totals.h "(size_t)round->call->layer *" "0 *")
plant(own_rows_in_the_totals token_receive.h "picks += rows - ub_count_from(round, 1 + slot, self);"
  "picks += rows;")

# What the lanes check of a caller's routes.
plant(check_any_call_will_do queue.h "if (ok && !ub_is_excluded(round, peer) &&" "if (false &&")
plant(check_any_route_will_do stream.h "ub_mix(ub_header_of(round)->handshake) + form" "form")
plant(check_any_width_will_do stream.h "(uint64_t)ub_body_size(round, format).bytes << 3" "0")
plant(check_any_scales_will_do stream.h "(is_dispatch && ub_scale_bytes(round))" "0")
plant(check_any_weighting_will_do stream.h "(uint64_t)along->unweighted << 1" "0")
plant(check_any_direction_will_do stream.h "<< 1 | is_dispatch;" "<< 1;")
plant(check_a_count_may_meet_a_route route.h "round->call->kind == UB_CALL_COUNT ? UB_FOR_COUNTS :" "")
plant(check_any_placement_will_do route.h "if (!ub_is_expert_meant(" "if (false && !ub_is_expert_meant(")
plant(check_any_output_holds_a_route route.h "if (!ub_lay_out_output(round))"
  "if (ub_lay_out_output(round), false)")
plant(check_no_serial stream.h "header->serial != call->along.serial ||" "")
plant(check_no_ballot stream.h "header->ballot != round->state->ballot ||" "")
plant(check_no_room_for_rows stream.h "header->arrived > call->along.rows ||" "")
plant(check_no_tokens stream.h "header->tokens != (is_dispatch ? call->queued_tokens : call->sum_tokens)"
  "false")
plant(check_no_capacity stream.h "header->output_rows > call->arrivals.capacity" "false")
plant(check_no_results stream.h ": !call->results)" ": false)")
plant(check_no_halves stream.h "call->first_step == call->last_step" "false")

# Regrouping: one for each fence, wait, wipe and comparison.
plant(regroup_no_release_of_rounds regroup.h "lane_release(round->lane); /* of all" "/*")
plant(regroup_no_acquire_of_ballots regroup.h "lane_acquire(round->lane); /* the wipes" "/*")
plant(regroup_no_wait_for_ballots regroup.h "round->state->ballot + 1," "0,")
plant(regroup_ballot_below_rounds regroup.h "sent > last ? sent : last" "last")
plant(regroup_ballot_below_votes regroup.h "ub_highest(round, UB_ROLL_VOTE,"
  "ub_highest(round, UB_ROLL_DISMISSAL,")
plant(regroup_roll_takes_old_ballots regroup.h "<= last);" "< last);")
plant(regroup_roll_ends_early regroup.h "UB_LEAVING);\n    ub_wait_out(round);" "UB_LEAVING);")
plant(regroup_no_wipe_of_stamps regroup.h "oldest / period != epoch / period" "false")
plant(regroup_no_wipe_of_queue regroup.h "ub_wipe_words(round, layout->queue.handshakes.at,"
  "if (false) ub_wipe_words(round, layout->queue.handshakes.at,")
plant(regroup_no_credit regroup.h "peer), &epoch, 1" "peer), &epoch, 0")
plant(regroup_no_second_ballot regroup.h "ub_post(round, UB_ROLL_BALLOT, epoch, UB_MEMBER);" "")
plant(regroup_no_release_of_wipes regroup.h "lane_release(lane); /* of the wipes" "/*")
plant(regroup_no_acquire_of_votes regroup.h "lane_acquire(lane); /* the first" "/*")
plant(regroup_ignores_higher_ballot regroup.h "|| words[UB_ROLL_BALLOT] > epoch" "")
plant(regroup_ignores_other_epoch regroup.h "is_outbid = true" "is_outbid = false")
plant(regroup_ignores_other_list regroup.h "!= members)" "!= members && false)")
plant(regroup_no_barrier_before_wipes regroup.h "ub_barrier(round)))\n        return false;\n    do"
  "true))\n        return false;\n    do")
plant(regroup_no_barrier_after_wipes regroup.h "if (!workgroup_meet(round->lane, ub_barrier(round))"
  "if (!workgroup_meet(round->lane, true)")
plant(regroup_no_barrier_after_vote regroup.h "has_met = lane_barrier(round->lane)" "has_met = true")

# What keeps a stalled rank harmless when it goes on after its exclusion.
plant(stalled_is_not_dismissed regroup.h "if (round->rank->membership[peer] == UB_LEAVING)"
  "if (false)")
plant(stalled_no_release_of_dismissal regroup.h "lane_release(round->lane); /* a rank" "/*")
plant(stalled_no_acquire_of_dismissal regroup.h "lane_acquire(round->lane); /* the look" "/*")
plant(stalled_never_looks protocol.h "!ub_is_still_member(&round, all)" "false")
plant(stalled_trusts_lists route.h "!ub_is_still_member(round, from)" "false")
plant(stalled_reaches_staged_rows stream.h "layout->queue.staged +" "layout->queue.places +")
plant(stalled_shares_result_cells queue.h "if (!layout->shape.is_elastic)" "if (true)")

# Each place where the members pass over an excluded rank.
plant(excluded_gets_counts counts.h "if (ub_is_excluded(round, peer))" "if (false)")
plant(excluded_owes_credit counts.h "|| ub_is_excluded(round, peer)" "")
plant(excluded_gets_credit counts.h "!ub_is_excluded(round, rank->order.peers[place])" "true")
plant(excluded_owes_counts dispatch.h "!ub_is_excluded(round, source)" "true")
plant(excluded_gets_flag combine.h "if (!ub_is_excluded(round, peer))" "if (true)")
plant(excluded_owes_flag combine.h "!ub_is_excluded(round, peer) &&" "")
plant(excluded_owes_token_counts token_receive.h "ub_is_excluded(round, source) ||" "")
plant(excluded_gets_token_flag token_combine.h "!ub_is_excluded(round, peers.first + i)" "true")
plant(excluded_owes_token_flag token_combine.h "ub_is_excluded(round, peer) ||" "")
plant(excluded_gets_handshake queue.h "!ub_is_excluded(round, peers.first + i)" "true")
plant(excluded_owes_handshake queue.h "if (!ub_is_excluded(round, peer))" "if (true)")
plant(excluded_names_the_call queue.h "ok && !ub_is_excluded(round, peer)" "ok")
plant(excluded_is_counted queue.h "ub_is_excluded(round, source) ? 0 :" "")
plant(excluded_gets_route_counts route.h "!ub_is_excluded(round, peer)" "true")

build_planted()
ubep_pytest(planted test_planted.py)
if(TEST planted) # long, so it starts early
  set_tests_properties(planted PROPERTIES COST 100)
endif()
