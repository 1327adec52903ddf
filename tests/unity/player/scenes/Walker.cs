using System;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;

/// <summary>
/// A point on a line. Observes [position, ticks this episode, episodes begun, agent index].
/// Each tick costs 0.01. Reaching +1 pays 1, reaching -1 costs 1, and both end the episode.
/// </summary>
public class Walker : Agent
{
    public int Index;

    /// <summary>If set, this takes the prize of +1 or -1 and sees to the episode's end.</summary>
    public Action<int> Arrived;

    float position;
    int episodes;

    public override void OnEpisodeBegin()
    {
        episodes++;
        var randomStart = SeededRandom.Range(-0.5f, 0.5f);
        position = Academy.Instance.EnvironmentParameters.GetWithDefault("start", randomStart);
    }

    public override void CollectObservations(VectorSensor sensor)
    {
        sensor.AddObservation(new float[] { position, StepCount, episodes, Index });
        GetComponent<VectorSensorComponent>()?.GetSensor().AddOneHotObservation(episodes % 2, 2);
        var buffer = GetComponent<BufferSensorComponent>();
        for (var row = 0; buffer != null && row < StepCount % 4; row++)
        {
            buffer.AppendObservation(new[] { row + 1f, position });
        }
    }

    public override void WriteDiscreteActionMask(IDiscreteActionMask mask)
    {
        if (position > 0)
        {
            mask.SetActionEnabled(0, 1, false);
        }
    }

    public override void OnActionReceived(ActionBuffers actions)
    {
        if (actions.ContinuousActions.Length > 0) position += 0.25f * actions.ContinuousActions[0];
        if (actions.DiscreteActions.Length > 0) position += 0.0625f * (actions.DiscreteActions[0] - 1);
        AddReward(-0.01f);
        if (Math.Abs(position) < 1)
        {
            return;
        }

        var prize = Math.Sign(position);
        AddReward(prize);
        Academy.Instance.StatsRecorder.Add("final_position", position);
        if (Arrived == null)
        {
            EndEpisode();
        }
        else
        {
            Arrived(prize);
        }
    }
}
