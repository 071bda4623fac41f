"""Every message between the program and its Python processes. channel.py holds both sides to it.

A message is a JSON object, whose "do" is a name below, and any number of bytes. A field that ends
in "?" may be left out. An answer has no "do". A float that need not be finite is hexadecimal text.
"""

from typing import Any

Message = dict[str, Any]

COLLECTIVE = "kind group dtype count root purpose parameters input_at output_at"
USE = "name dtype secondary group_size wants_it_back"
STEP = "skipped? gradient_norm? learning_rate? loss_scale?"

# The fork server first sends its target, versions, scratch and process_bytes. Any answer of its may
# be a failure instead.
TO_FORK_SERVER = {
    "import": "modules optional",
    "read_command": "words allows_network",  # Answered by launch/command.py's, or a complaint.
    # Answered by more settings.
    "import_for": "script is_module arguments allows_writes allows_network",
    "isolate": "",  # Answered by another isolation for that script, or by null.
    # The rank's end of a channel follows. Answered by its process.
    "fork": "settings rank ranks real_ranks ranks_per_node poison has_faults backend store_folder"
    " is_on_one_machine",
    # The other processes of a launcher. Answered by a scratch folder that all of them see.
    "meet": "file address processes ranks_per_machine timeout",
    "make_folder": "",  # Answered by a new one in the scratch folder.
    "damage": "isolation files",  # By path, the fault that has hit each.
    "reap": "process",  # Answered by its wait status.
    "clear": "",  # Ends all ranks.
    # For a campaign.
    "write_script": "case",  # Answered by that script, or a complaint.
    "reproduce": "case check message",  # Answered by cases/reproducer.py.
    # Answered by the files whose branches are counted, and those taken since the last time.
    "take_branches": "",
}

# A rank runs from each of these to its next "done".
TO_RANK = {
    "go": "",  # A script, to its next pause.
    "show": "",  # Its shards.
    "replay_update": "",  # Of the step just shown, on rank 0.
    "stop": "",  # In place of any answer. The rank gives its "stack", and exits.
    # The rest are for a scenario, whose script has a method for each.
    "build": "shows_state job",
    "initialize": "shows_state",
    "train": "shows_state batches",
    "evaluate": "shows_state batches",
    "change": "shows_state kind writer filled measures trainable vocabulary lora",
    "export": "shows_state folder",
    "save": "shows_state folder tag position",
    "in_turn": "shows_state commands",  # Several, of which the last loads.
}

FROM_RANK = {
    # These are answered.
    "start": COLLECTIVE,  # With the input. By a ticket, and both buffers as they are now.
    "run": COLLECTIVE,  # The same, and its wait.
    "wait": "ticket freed?",  # With both buffers. By the output.
    "quantize": "numel groups",  # With the input. By the output.
    "dequantize": "numel groups",
    "values": "name turn",  # By what a scenario gives that parameter, in fp32.
    "weights": "names",  # By those whole masters as last shown, end to end, in fp32.
    "state": "name part is_new",  # By that part of a whole parameter, before or after the step.
    "write": "file",  # Of a save, on a rank with faults. By its error, which may be empty.
    # Beside stand-ins.
    "supply": "",  # With what they send in the next collective, as sim/stand_ins.h has it.
    "stand_ins_shards": "name parts",  # With those of the whole parameter, in fp32.
    "norm_term": "names value dtype",  # That the rank has sent.
    "layout": "shard_ranks hpz is_adjustable quantizes_weights quantizes_gradients tensors",
    "needs_rank": "rank place",
    "needs_every_rank": "what stops",
    # What the checks read.
    "phase": "name",
    "request": "names place",  # A module is about to need these. None ends a pass.
    "use": USE,  # With the gathered parameter. If asked, answered by it, which a fault may change.
    "use_after_edit": f"{USE} edits",
    "edited": "name edit",
    "quantized": "names shard_numels block_numel secondary",
    "traffic": "transfers models is_regular",  # Of a step, as traffic.py gives it.
    "loss": "value is_divided",
    "gradient": "name micro_batch",  # With the rank's own, in fp32.
    "zeroed_gradients": "names micro_batch",  # Those before it no longer count.
    "edited_gradients": "names is_last",
    "orthogonalized": "name",  # With a whole gradient and the update made of it, in fp32.
    "batch": "checksum samples",  # Of the inputs of a call that was differentiated, and its rows.
    "compared": "check count differences",  # Each as differences.py gives it.
    "shard": "name shape dtype trainable offset updates parts replica?",  # With those, in fp32.
    "exported": "name",  # With the whole parameter, in fp32.
    "file": "name lost stack",  # Of tensors, and the parameters that it lacks the elements of.
    # For a script's report.
    "asked": "",  # For ZeRO-3.
    "built": "",  # Such an engine.
    "summed": "",  # Floats over ranks, by a collective of the script's own.
    "saved": "",  # A checkpoint.
    "synced": "file",
    "renamed": "file to",  # Or a folder.
    "loader": "batches place is_cut",  # That it trains from. If it is cut, its end is not seen.
    "planned": "type parameters config recomputes",
    "not_followed": "reason",
    "unchecked": "name reason",
    "accommodation": "text",
    "note": "text",
    # A pause. The event is "engine", "load", "call" (before one that gathers), "update" (just
    # before one), "step", "plain_step" (of a model that is not followed), "command" (a scenario's)
    # or "exit", which has a place.
    "done": f"event progress place? steps? engine? checksums? stale_masters? {STEP}"
    " is_edited? position? imported?",
    # The rank exits after any of these.
    "error": "message origin parameter",
    "unsupported": "message",
    "refused": "message",  # The configuration.
    "stack": "text",
}

# Between a rank's proxy and the process of a launcher that runs the rank.
OF_REMOTE_RANKS = {
    "start_rank": "place ranks_per_machine python variables deepspeed modules is_offline",
    "bytes": "",  # With some of the rank's channel, in either direction.
    "interrupt": "",
    "ended": "status",
}

_FIELDS = {
    name: (
        {"do", *(it for it in spec.split() if it[-1] != "?")},
        {"do", *spec.replace("?", "").split()},
    )
    for name, spec in (TO_FORK_SERVER | TO_RANK | FROM_RANK | OF_REMOTE_RANKS).items()
}


def require_valid(message: Message) -> None:
    if "do" in message:
        required, allowed = _FIELDS[message["do"]]
        if not required <= message.keys() <= allowed:
            raise ValueError(f"'{message['do']}' has {sorted(message)}, expected {sorted(allowed)}")
