"""By method, and by the test that must catch them: faults as (right code, wrong code).

The right code occurs once in the package, in whichever file. The test runs in pytest's process.
"""

# ruff: noqa: E501
MUTATIONS = {
    "gates": {
        "test_gates.py::test_a_soft_gate_has_the_concrete_distribution": [
            ("torch.sigmoid(scores / tau)", "torch.sigmoid(scores)"),
        ],
        "test_gates.py::test_a_gate_opens_with_its_probability_at_every_temperature": [
            (
                "kind.perturb(logits)\n    soft = kind",
                "kind.perturb(logits / tau)\n    soft = kind",
            ),
        ],
        "test_gates.py::test_a_hard_gate_has_the_soft_gates_gradient": [
            ("(soft - soft.detach()) if hard", "0 * soft if hard"),
        ],
        "test_gates.py::test_the_mask_keeps_the_highest_logits_or_else_the_non_negative_ones": [
            ("kept = rank_layers(logits)[..., :depth]", "kept = rank_layers(logits)[..., -depth:]"),
        ],
        "test_gates.py::test_the_three_phases": [
            (
                "()[rows], self.tau, hard, self.gate_type)",
                "(), self.tau, hard, self.gate_type)[rows]",
            ),
        ],
        "test_model.py::test_the_gates_take_their_start_and_temperature_from_the_flags": [
            ("            tau=flags.sampling_tau,", ""),
            ("initial_logit=flags.gate_init,\n            soft_select", "soft_select"),
        ],
        "test_model.py::test_skipping_a_layer_equals_multiplying_it_by_zero": [
            ("x = norm(self._residual(x))", "pass"),
        ],
    },
    "gate-losses": {
        "test_gates.py::test_kl_values": [
            ("return (when_open + when_closed).mean(-1)", "return when_open.mean(-1)"),
        ],
        "test_gates.py::test_priors": [
            ("math.log(a / b)", "math.log(b / a)"),
        ],
        "test_criterion.py::test_each_token_pays_its_own_rows_ramped_term": [
            ("name: term[rows] for", "name: term.mean() for"),
            ("penalties.append(ramp * sum(", "penalties.append(sum("),
            ('"gate_entropy": flags.entropy_weight', '"gate_entropy": -flags.entropy_weight'),
        ],
    },
    "gate-schedule": {
        "test_gates.py::test_the_three_phases": [
            ("update >= self.soft_update", "update > self.soft_update"),
        ],
        "test_gates.py::test_the_regularisers_arrive_along_a_ramp": [
            ("elapsed = update - self.soft_update", "elapsed = update"),
        ],
        "test_training.py::test_logits_move_only_on_their_interval_and_never_after_the_commit[--fp16 --fp16-init-scale 4]": [
            ("if not (gates.is_learning and is_their_turn)", "if not is_their_turn"),
            ("(update + 1) % self.gate_flags", "update % self.gate_flags"),
        ],
        "test_training.py::test_the_best_checkpoint_and_patience_count_from_the_commit": [
            ("update >= gates.schedule.commit_update", "update > gates.schedule.commit_update"),
        ],
        "test_training.py::test_the_phases_stay_as_the_first_start_fixed_them": [
            (
                "restoring.keep_phases(weights, self.gate_flags)",
                "weights |= {f'{s}.gates.phases': g.phases for s, g in self.gates.items()}",
            ),
        ],
    },
    "norms": {
        "test_norms.py::test_values": [
            ("torch.rsub(y.detach(),", "torch.rsub(y,"),
            ("g = g - g.mean(-1, keepdim=True)", "pass"),
            ("y * (g * y).mean(-1, keepdim=True)", "y * g.mean(-1, keepdim=True)"),
        ],
        "test_norms.py::test_extreme_inputs_stay_finite_in_half_precision": [
            ("x = x / excess", "pass"),
        ],
        "test_variants.py::test_the_final_scope_replaces_two_norms": [
            ('norm if ours.norm_scope == "all" else "layernorm"', "norm"),
        ],
        "test_variants.py::test_adanorms_constants_reach_every_norm": [
            ("adanorm_k=ours.adanorm_k", "adanorm_k=0.1"),
        ],
    },
    "residuals": {
        "test_variants.py::test_dlcl_starts_as_the_mean_of_the_embedding_and_the_normalised_outputs": [
            ("self.norms[row - 1](newest) if row else newest", "newest"),
        ],
        "test_variants.py::test_step_by_step_equals_one_pass_and_no_parameter_is_dead[dlcl]": [
            ("self.norms[row - 1](newest)", "self.norms[0](newest)"),
        ],
        "test_variants.py::test_deepnorm_scales_the_residual_and_the_right_matrices": [
            ("(each.v_proj, each.out_proj)", "(each.q_proj, each.out_proj)"),
        ],
        "test_variants.py::test_each_trains_saves_loads_decodes_and_exports[deepnorm]": [
            ("else x * self.residual_scale", "else x"),
        ],
        "test_variants.py::test_fixup_starts_as_the_identity_with_scaled_matrices": [
            ("in last.parameters():", "in ():"),
        ],
        "test_variants.py::test_each_branch_of_fixup_has_its_own_scale": [
            ("self.branch_scales[branch]", "self.branch_scales[0]"),
        ],
    },
    "distillation": {
        "test_distillation.py::test_the_loss_by_hand": [
            ("-(temperature**2) *", "-temperature *"),
            ("(best / temperature).softmax(-1)", "best.softmax(-1)"),
        ],
        "test_distillation.py::test_the_weight_the_temperature_and_the_top_k_reach_the_loss": [
            ("(1 - self.share) * loss + self.share * taught", "loss + self.share * taught"),
            ("teacher, self.top_k, self.temperature", "teacher, 8, self.temperature"),
            ("teacher, self.top_k, self.temperature", "teacher, self.top_k, 1.0"),
        ],
    },
    "lca": {
        "test_lca_core.py::test_the_polynomials_test_values": [
            ("path.visit(0.5, 4 / 6)", "path.visit(0.4, 4 / 6)"),
            ("scalars < 0, scalars > 0", "scalars > 0, scalars < 0"),
        ],
        "test_lca_core.py::test_the_exponentials_residuals": [
            ("middles.lerp_(coarse, 1 / 3)", "middles.lerp_(coarse, 1 / 2)"),
        ],
        "test_lca_core.py::test_allocations_add_up_and_training_is_untouched": [
            ("_own_random_numbers(seed, gpus),", ""),
            ("_set_modes(dict.fromkeys(modes, False))", "pass"),
        ],
        "test_lca_core.py::test_each_allocation_has_a_fresh_probe_except_under_the_exact_rule": [
            ('moment = 0 if self.rule == "exact" else self.update', "moment = 0"),
        ],
        "test_lca.py::test_exact_closes_within_a_hundredth_of_the_loss_of_checkpoints[soft]": [
            ("int((target != PADDING).sum())", "target.numel()"),
            ("gates.at_probabilities = gates.update < gates.schedule.commit_update", "pass"),
        ],
    },
    "muir": {
        "test_muir_core.py::test_expanded_and_compact_models_give_the_generated_output": [
            ("mixed=self.training", "mixed=True"),
        ],
        "test_muir_core.py::test_the_search_finds_related_tasks_where_chance_does_not": [
            ("self.logits -= self.plan.rate", "self.logits += self.plan.rate"),
        ],
        "test_muir_core.py::test_a_commit_adds_up_repeats_and_gives_ties_to_the_incumbent": [
            ("mass.argmax(-1)", "self.logits.argmax(-1)"),
        ],
        "test_muir_core.py::test_a_generation_follows_its_plan": [
            ("challengers = incumbents[rng", "challengers = np.arange(locations)[rng"),
        ],
        "test_muir_core.py::test_a_fresh_module_is_a_free_slot_with_no_history": [
            ("and moment.shape == modules.shape", "and False"),
        ],
        "test_muir_core.py::test_the_search_learns_from_every_batch_of_an_update": [
            ("self.gradient + gradient", "gradient"),
        ],
        "test_muir_core.py::test_the_search_keeps_to_its_warmup_and_its_stop": [
            ("self.plan.warmup <= updates <", "updates <"),
            (" or updates >= self.plan.stop:", ":"),
        ],
    },
    "freezing": {
        "test_lca.py::test_what_is_frozen_stays_and_gets_exactly_nothing[]": [
            ("update >= self.flags.freeze_from_update", "update > self.flags.freeze_from_update"),
            ("if has_begun else self.always)", "if has_begun else [])"),
            (' or fnmatchcase(name, f"{pattern}.*")', ' or name.startswith(f"{pattern}.")'),
        ],
        "test_lca.py::test_what_is_frozen_stays_and_gets_exactly_nothing[--fp16 --fp16-init-scale 4]": [
            ("master_copies(optimizer) if chosen else {}", "{}"),
        ],
    },
    "export": {
        "test_export.py::test_pruned_logits_equal_gated_logits": [
            ("parameter.mul_(gate / alpha)", "parameter.mul_(1 / alpha)"),
        ],
        "test_variants.py::test_each_trains_saves_loads_decodes_and_exports[deepnorm]": [
            ("parameter.mul_(gate / alpha)", "parameter.mul_(gate)"),
        ],
        "test_export.py::test_all_pairs_lose_only_the_layers_that_none_uses": [
            ('if "layer_norm" not in key', "if key"),
        ],
        "test_export.py::test_an_export_needs_no_training_data_and_keeps_an_encoder_token": [
            ("folded[dictionary.eos()] = table[row]", "pass"),
        ],
        "test_export.py::test_checkpoints_are_averaged_and_a_disagreement_is_told": [
            ("total += weights[name]", "total *= 2"),
        ],
    },
}
