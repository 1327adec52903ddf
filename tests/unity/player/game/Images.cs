using Unity.MLAgents.Sensors;

/// <summary>ML-Agents 2 takes an image's channel last, and later versions take it first.</summary>
public static class Images
{
    public static ObservationSpec Spec(int height, int width, int channels)
    {
#if ML_AGENTS_2
        return ObservationSpec.Visual(height, width, channels);
#else
        return ObservationSpec.Visual(channels, height, width);
#endif
    }

    public static void SetPixel(
        this ObservationWriter writer, int row, int column, int channel, float value)
    {
#if ML_AGENTS_2
        writer[row, column, channel] = value;
#else
        writer[channel, row, column] = value;
#endif
    }
}
