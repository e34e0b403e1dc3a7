from collbench.cli.main import COMMANDS, load_command


def test_torchrun_takes_none_of_our_options_for_its_own():
    from torch.distributed.run import get_args_parser

    flags = [flag for name in COMMANDS for option in load_command(name).params for flag in option.opts]
    assert get_args_parser().parse_args(["-m", "collbench", *flags]).training_script_args == flags
